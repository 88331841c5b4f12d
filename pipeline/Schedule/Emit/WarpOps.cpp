//===- WarpOps.cpp - What the lanes of a warp do together -----------------===//

#include "pipeline/Schedule/Emit/WarpOps.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "pipeline/Analysis/Foralls.h"

using namespace mlir;
using namespace raddle;

Value raddle::createExchange(OpBuilder &builder, Location loc, Value value,
                             int32_t mask) {
  Type type = value.getType(), i32 = builder.getI32Type(),
       i64 = builder.getI64Type();
  auto exchangeAs = [&]<typename To, typename From>(Type other) -> Value {
    Value converted = To::create(builder, loc, other, value);
    return From::create(builder, loc, type,
                        createExchange(builder, loc, converted, mask));
  };
  if (type == i32 || type.isF32())
    return gpu::ShuffleOp::create(builder, loc, value, mask,
                                  GpuTarget::kWarpSize, gpu::ShuffleMode::XOR)
        .getShuffleResult();
  if (type.isIndex())
    return exchangeAs.operator()<arith::IndexCastOp, arith::IndexCastOp>(i64);
  if (isa<FloatType>(type))
    return exchangeAs.operator()<arith::BitcastOp, arith::BitcastOp>(
        builder.getIntegerType(type.getIntOrFloatBitWidth()));
  if (type.getIntOrFloatBitWidth() < 32)
    return exchangeAs.operator()<arith::ExtUIOp, arith::TruncIOp>(i32);

  Value half = arith::ConstantIntOp::create(builder, loc, type, 32);
  Value low = exchangeAs.operator()<arith::TruncIOp, arith::ExtUIOp>(i32);
  value = arith::ShRUIOp::create(builder, loc, value, half);
  Value high = exchangeAs.operator()<arith::TruncIOp, arith::ExtUIOp>(i32);
  return arith::OrIOp::create(builder, loc, low,
                              arith::ShLIOp::create(builder, loc, high, half));
}

static Value reinterpret(OpBuilder &builder, Location loc, Type type,
                         Value value) {
  return value.getType() == type
             ? value
             : LLVM::BitcastOp::create(builder, loc, type, value);
}

void raddle::createMma(OpBuilder &builder, Location loc, Type type,
                       ValueRange lhs, ValueRange rhs,
                       MutableArrayRef<Value> sums) {
  using NVVM::MMATypes;
  MMATypes operands = type.isF16()    ? MMATypes::f16
                      : type.isBF16() ? MMATypes::bf16
                      : type.isF32()  ? MMATypes::tf32
                                      : MMATypes::s8;
  Type word =
      type.isF16() ? Type(VectorType::get(2, type)) : builder.getI32Type();
  auto asWords = [&](ValueRange registers) {
    return llvm::map_to_vector(registers, [&](Value value) {
      return reinterpret(builder, loc, word, value);
    });
  };
  SmallVector<Value> left = asWords(lhs), right = asWords(rhs);
  Value result = NVVM::MmaOp::create(
      builder, loc,
      LLVM::LLVMStructType::getLiteral(
          builder.getContext(),
          SmallVector(sums.size(), sums.front().getType())),
      left, right, sums, {16, 8, 32 / getElementBytes(type)},
      /*b1Op=*/std::nullopt,
      type.isInteger() ? std::optional(NVVM::MMAIntOverflow::wrapped)
                       : std::nullopt,
      std::array{operands, operands},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [i, sum] : llvm::enumerate(sums))
    sum = LLVM::ExtractValueOp::create(builder, loc, result, i);
}

Value raddle::createMatrixTranspose(OpBuilder &builder, Location loc,
                                    Value matrix) {
  Type word = builder.getI32Type();
  return LLVM::InlineAsmOp::create(
             builder, loc, word, reinterpret(builder, loc, word, matrix),
             "movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;", "=r,r",
             /*has_side_effects=*/true, /*is_align_stack=*/false,
             LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
             /*operand_attrs=*/nullptr)
      .getRes();
}
