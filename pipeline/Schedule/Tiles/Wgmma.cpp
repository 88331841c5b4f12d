//===- Wgmma.cpp - The asynchronous products of a warpgroup ---------------===//
//
// These are inline PTX. NVVM's product takes no operand from registers, and its
// fence and wait name no registers, so LLVM could move their uses across them.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Schedule/Tiles/Wgmma.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Tiles/TensorMap.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kDepthBytes = 32;

int64_t Wgmma::getDepth() const { return kDepthBytes / getElementBytes(type); }

/// A descriptor counts in chunks. Its low word has the address in 14 bits and,
/// from bit 16, the distance between panels. Its high word has the distance
/// between groups of 8 lines and, from bit 30, the swizzle.
Wgmma::Operand Wgmma::describe(const OperandTile &tile, const LinearForm &stage,
                               const LinearForm &side, int64_t k) {
  ImplicitLocOpBuilder b(emitter.loc, emitter.builder);
  auto word = [&](const LinearForm &form) { return getInt32(emitter, form); };
  const TileLayout &layout = tile.getLayout();
  int64_t chunks = layout.getPanelLength() / layout.getChunk();
  uint32_t swizzle = 4 - llvm::Log2_64(chunks);

  // In a cluster, the upper bits of an address name the block.
  Value base = LLVM::PtrToIntOp::create(
      b, b.getI32Type(), getSharedPointer(emitter, tile.getMemory(), 0));
  base = arith::AndIOp::create(b, arith::ShRUIOp::create(b, base, word(4)),
                               word(0x3fff));
  LinearForm address =
      layout.getPlainAddress(emitter.index, stage, tile.isAlongK() ? side : k,
                             tile.isAlongK() ? k : side);
  LinearForm offset = emitter.index.divide(address, layout.getChunk()) +
                      (layout.lines * chunks << 16);
  LinearForm variable = offset - offset.getConstant();
  Value low =
      arith::AddIOp::create(b, arith::AddIOp::create(b, base, word(variable)),
                            word(offset.getConstant()));
  Value high = word(static_cast<int32_t>(8 * chunks | swizzle << 30));
  Value words = vector::FromElementsOp::create(
      b, VectorType::get(2, b.getI32Type()), ValueRange{low, high});
  return {{LLVM::BitcastOp::create(b, b.getI64Type(), words)}, tile.isAlongK()};
}

/// Emits PTX whose operands are `updated`, which it reads and writes, and then
/// `inputs`, numbered from twice as many as those.
void Wgmma::emit(StringRef text, MutableArrayRef<Value> updated,
                 ArrayRef<Value> inputs) {
  ImplicitLocOpBuilder b(emitter.loc, emitter.builder);
  auto getClass = [](Value value) {
    return value.getType().isF32()         ? "f"
           : value.getType().isInteger(64) ? "l"
                                           : "r";
  };
  SmallVector<std::string> constraints;
  for (Value value : updated)
    constraints.push_back(std::string("=") + getClass(value));
  for (size_t i : llvm::seq(updated.size()))
    constraints.push_back(std::to_string(i));
  llvm::append_range(constraints, llvm::map_range(inputs, getClass));
  constraints.push_back("~{memory}");

  SmallVector<Type> types(ValueRange(updated).getTypes());
  if (types.size() > 1)
    types = {LLVM::LLVMStructType::getLiteral(b.getContext(), types)};
  SmallVector<Value> operands(updated.begin(), updated.end());
  llvm::append_range(operands, inputs);
  auto op = LLVM::InlineAsmOp::create(
      b, types, operands, text, llvm::join(constraints, ","),
      /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::tailcallkind::TailCallKind::None,
      /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr);
  for (auto [i, value] : llvm::enumerate(updated))
    value = updated.size() == 1
                ? op.getRes()
                : LLVM::ExtractValueOp::create(b, op.getRes(), i);
}

void Wgmma::fence(MutableArrayRef<Value> registers) {
  emit("wgmma.fence.sync.aligned;", registers);
}

void Wgmma::multiply(const Operand &lhs, const Operand &rhs,
                     MutableArrayRef<Value> sums, bool accumulates) {
  auto list = [](size_t first, size_t count) {
    auto names = llvm::map_range(llvm::seq(first, first + count), [](size_t i) {
      return "$" + std::to_string(i);
    });
    return llvm::formatv(count == 1 ? "{0}" : "{{{0}}", llvm::join(names, ", "))
        .str();
  };
  StringRef types = type.isF16()    ? "f32.f16.f16"
                    : type.isBF16() ? "f32.bf16.bf16"
                    : type.isF32()  ? "f32.tf32.tf32"
                                    : "s32.s8.s8";
  // Floats have a sign for each operand, and halves whether it is transposed.
  std::string flags = type.isInteger() ? "" : ", 1, 1";
  if (getElementBytes(type) == 2) {
    if (lhs.registers.size() == 1)
      flags += lhs.isAlongK ? ", 0" : ", 1";
    flags += rhs.isAlongK ? ", 0" : ", 1";
  }
  SmallVector<Value, 4> inputs = lhs.registers;
  inputs.push_back(rhs.registers.front());
  size_t next = 2 * sums.size();
  emit(llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k{1}.{2} {3}, {4}, "
                     "{5}, {6:d}{7};",
                     2 * sums.size(), getDepth(), types, list(0, sums.size()),
                     list(next, lhs.registers.size()),
                     list(next + lhs.registers.size(), 1),
                     static_cast<int>(accumulates), flags)
           .str(),
       sums, inputs);
}

void Wgmma::commit() {
  NVVM::WgmmaGroupSyncAlignedOp::create(emitter.builder, emitter.loc);
}

void Wgmma::wait(int64_t pending, MutableArrayRef<Value> registers) {
  emit(llvm::formatv("wgmma.wait_group.sync.aligned {0};", pending).str(),
       registers);
}
