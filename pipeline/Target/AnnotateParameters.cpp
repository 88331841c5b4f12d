//===- AnnotateParameters.cpp - What kernels may assume of buffers --------===//
//
// Needs:      launches of kernels on memrefs.
// Guarantees: a parameter marked noalias and readonly points to memory that
//             nothing writes while the kernel runs, as `ld.global.nc` requires.
// Method:     follow views from each launch operand back to an allocation, an
//             argument or a constant. A buffer that comes through control flow
//             may be any of them.
//
// Written buffers are never marked noalias: LLVM would then move their accesses
// across barriers.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "dialects/Raddle.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "pipeline/Analysis/Arena.h"
#include "pipeline/Analysis/InPlace.h"
#include "pipeline/Analysis/Launches.h"
#include "pipeline/Analysis/MemRefViews.h"
#include "pipeline/Target/Buffers.h"
#include "pipeline/Target/Passes.h"
#include "pipeline/Target/Support.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::target;

namespace raddle {
#define GEN_PASS_DEF_ANNOTATEPARAMETERSPASS
#include "pipeline/Target/Passes.h.inc"
} // namespace raddle

namespace {
/// The memory that a host value may refer to.
struct Origin {
  /// An allocation, a planned temporary, an argument or a constant. Null if
  /// unknown.
  Value root;
  /// The bytes of the root, where `memref.view` has carved it up.
  int64_t begin = 0, end = INT64_MAX;
  bool neverWritten = false;
  bool aligned = false;

  bool mayOverlap(const Origin &other) const {
    return !root || !other.root ||
           (root == other.root && begin < other.end && other.begin < end);
  }
};

class OriginFinder {
public:
  Origin find(Value buffer);

private:
  Origin compute(Value buffer);

  DenseMap<Value, Origin> known;
};

struct AnnotateParameters
    : raddle::impl::AnnotateParametersPassBase<AnnotateParameters> {
  void runOnOperation() override;
};
} // namespace

Origin OriginFinder::find(Value buffer) {
  if (auto found = known.find(buffer); found != known.end())
    return found->second;
  Origin origin = compute(buffer);
  return known[buffer] = origin;
}

Origin OriginFinder::compute(Value buffer) {
  Origin whole{.root = buffer, .aligned = true};
  if (auto argument = dyn_cast<BlockArgument>(buffer)) {
    Block *block = argument.getOwner();
    auto entry = dyn_cast<func::FuncOp>(block->getParentOp());
    if (!entry || !block->isEntryBlock())
      return {};
    whole.neverWritten = !isWritableArgument(entry, argument.getArgNumber());
    return whole;
  }

  Operation *op = buffer.getDefiningOp();
  whole.neverWritten = isa<memref::GetGlobalOp>(op);
  if (isa<memref::AllocOp, memref::AllocaOp, memref::GetGlobalOp>(op) ||
      op->hasAttr(kTemporaryAttrName))
    return whole;
  Value viewed = getViewSource(op);
  if (!viewed)
    return {};

  Origin origin = find(viewed);
  auto view = dyn_cast<memref::ViewOp>(op);
  if (!view)
    return origin;
  std::optional<int64_t> shift = getConstantIntValue(view.getByteShift());
  origin.aligned &= shift && *shift % GpuTarget::kVectorBytes == 0;
  if (shift && viewed == origin.root) {
    MemRefType type = view.getType();
    origin.begin = *shift;
    if (type.hasStaticShape())
      origin.end = *shift + type.getNumElements() *
                                getStorageBytes(type.getElementType());
  }
  return origin;
}

/// Whether a kernel does nothing with `buffer` and its views but read them.
static bool isOnlyRead(Value buffer) {
  return llvm::all_of(buffer.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (getViewSource(user))
      return isOnlyRead(user->getResult(0));
    if (auto copy = dyn_cast<nvgpu::DeviceAsyncCopyOp>(user))
      return &use == &copy.getSrcMutable();
    if (auto map = dyn_cast<TensorMapOp>(user))
      return !map.getWrites();
    return isa<memref::LoadOp, memref::DimOp, vector::LoadOp,
               vector::MaskedLoadOp>(user);
  });
}

static void annotate(gpu::GPUFuncOp kernel,
                     ArrayRef<gpu::LaunchFuncOp> launches,
                     OriginFinder &origins) {
  SmallVector<unsigned> buffers, written;
  for (auto [index, type] : llvm::enumerate(kernel.getArgumentTypes())) {
    if (!isa<MemRefType>(type))
      continue;
    buffers.push_back(index);
    if (!isOnlyRead(kernel.getArgument(index)))
      written.push_back(index);
  }

  Builder builder(kernel);
  SmallVector<DictionaryAttr> all(kernel.getNumArguments());
  for (unsigned index : buffers) {
    bool aligned = true, unwritten = !llvm::is_contained(written, index);
    for (gpu::LaunchFuncOp launch : launches) {
      Origin origin = origins.find(launch.getKernelOperand(index));
      aligned &= origin.aligned;
      // The kernel before may still be writing when this one starts.
      unwritten &=
          origin.neverWritten || !launch->hasAttr(kOverlappingAttrName);
      if (!origin.neverWritten)
        for (unsigned other : written)
          unwritten &=
              !origin.mayOverlap(origins.find(launch.getKernelOperand(other)));
    }
    NamedAttrList attrs;
    if (aligned)
      attrs.set(LLVM::LLVMDialect::getAlignAttrName(),
                builder.getI64IntegerAttr(GpuTarget::kVectorBytes));
    if (unwritten) {
      attrs.set(LLVM::LLVMDialect::getNoAliasAttrName(), builder.getUnitAttr());
      attrs.set(LLVM::LLVMDialect::getReadonlyAttrName(),
                builder.getUnitAttr());
    }
    all[index] = attrs.getDictionary(builder.getContext());
  }
  kernel.setAllArgAttrs(all);
}

void AnnotateParameters::runOnOperation() {
  OriginFinder origins;
  for (auto &[kernel, launches] : findLaunches(getOperation()))
    annotate(kernel, launches, origins);
}
