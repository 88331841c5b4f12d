//===- OutlineKernels.cpp - Block foralls become kernels ------------------===//
//
// Needs:      block foralls whose bodies are the code of one thread. A
//             workgroup memref.alloc in one is its shared memory.
// Guarantees: no forall is left, and no launch has an empty grid. Kernels never
//             loop over blocks here: the host launches again instead.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Map/Passes.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

static constexpr int64_t kMaxBlocks = INT32_MAX;

namespace {
/// Hands out kernel names that are distinct, and identifiers in PTX.
class KernelNames {
public:
  std::string take(scf::ForallOp grid) {
    std::string name = getWish(grid);
    std::ranges::replace_if(name, std::not_fn(llvm::isAlnum), '_');
    if (name.empty() || !llvm::isAlpha(name.front()))
      name.insert(0, "kernel");
    std::string unique = name;
    while (!uses.try_emplace(unique, 1).second)
      unique = name + "_" + std::to_string(++uses[name]);
    return unique;
  }

private:
  static std::string getWish(scf::ForallOp grid) {
    if (auto name = grid->getAttrOfType<StringAttr>(kNameAttrName))
      return name.str();
    std::string name =
        grid->getParentOfType<FunctionOpInterface>().getName().str();
    if (auto place = grid.getLoc()->findInstanceOf<FileLineColLoc>())
      return name + "_line" + std::to_string(place.getLine());
    return name + "_forall";
  }

  llvm::StringMap<unsigned> uses;
};

/// What a kernel takes from the host.
struct Captures {
  /// Constants and views, each after what it uses. In the kernel they cost next
  /// to nothing, and show the back end sizes, strides and alignment.
  SetVector<Operation *> copied;
  SetVector<Value> arguments;

  explicit Captures(Region &body) {
    visitUsedValuesDefinedAbove(body, [&](OpOperand *use) { add(use->get()); });
    arguments.remove_if(
        [&](Value value) { return copied.contains(value.getDefiningOp()); });
  }

private:
  static bool isView(Value value) {
    return isa<MemRefType>(value.getType()) &&
           isa_and_present<memref::SubViewOp, memref::CastOp,
                           memref::ReinterpretCastOp, memref::ExpandShapeOp,
                           memref::CollapseShapeOp, memref::AssumeAlignmentOp,
                           memref::ExtractStridedMetadataOp>(
               value.getDefiningOp());
  }

  void add(Value value) {
    Operation *op = value.getDefiningOp();
    if (!isView(value) && !matchPattern(value, m_Constant())) {
      arguments.insert(value);
    } else if (!copied.contains(op)) {
      for (Value operand : op->getOperands())
        add(operand);
      copied.insert(op);
    }
  }
};

class Outliner {
public:
  explicit Outliner(ModuleOp module) {
    auto b = OpBuilder::atBlockEnd(module.getBody());
    SymbolTable symbols(module);
    kernels = gpu::GPUModuleOp::create(b, module.getLoc(), "kernels");
    symbols.insert(kernels);
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                    b.getUnitAttr());
  }

  void outline(scf::ForallOp grid);

private:
  gpu::GPUModuleOp kernels;
  KernelNames names;
};
} // namespace

/// Replaces the workgroup allocation of `body` by the memory that a launch
/// provides, and returns its size in bytes, or null.
static Value claimSharedMemory(Block &body) {
  for (auto alloc : body.getOps<memref::AllocOp>()) {
    if (!isWorkgroupBuffer(alloc.getType()) || alloc.getNumOperands() != 1)
      continue;
    Value bytes = alloc.getOperand(0);
    IndexBuilder b(alloc);
    auto memory = gpu::DynamicSharedMemoryOp::create(b, alloc.getType());
    if (IntegerAttr alignment = alloc.getAlignmentAttr())
      memory->setAttr(alloc.getAlignmentAttrName(), alignment);
    alloc.replaceAllUsesWith(memory.getResult());
    alloc.erase();
    return bytes;
  }
  return nullptr;
}

void Outliner::outline(scf::ForallOp grid) {
  std::string name = names.take(grid);
  int64_t threads = getBlockSize(grid);
  std::optional<int64_t> bound = getIterationBound(grid);
  Value sharedBytes = claimSharedMemory(*grid.getBody());
  Attribute directives = grid->getAttr(kDirectivesAttrName);

  IndexBuilder host(grid);
  IterationSpace space(host, grid);
  Value blocks = space.getCount(), first = host.constant(0);
  Value most = host.constant(kMaxBlocks);
  if (bound.value_or(INT64_MAX) > kMaxBlocks && grid->hasAttr(kNameAttrName)) {
    host.check(host.less(blocks, host.constant(kMaxBlocks + 1)),
               "this operation is too large for one launch");
    bound = kMaxBlocks;
  }
  if (bound.value_or(INT64_MAX) > kMaxBlocks) {
    auto loop = scf::ForOp::create(host, first, blocks, most);
    host.setInsertionPointToStart(loop.getBody());
    first = loop.getInductionVar();
    blocks = host.min(host.sub(blocks, first), most);
  } else if (getConstantIntValue(blocks).value_or(0) <= 0) {
    auto guard = scf::IfOp::create(host, host.less(first, blocks),
                                   /*withElseRegion=*/false);
    host.setInsertionPointToStart(guard.thenBlock());
  }
  Value one = host.constant(1), blockSize = host.constant(threads);
  if (sharedBytes)
    sharedBytes =
        host.createOrFold<arith::IndexCastOp>(host.getI32Type(), sharedBytes);

  // The body is put together in a place where it can still see the host.
  auto staging = scf::ExecuteRegionOp::create(host, TypeRange());
  IndexBuilder b(staging);
  Block *body = b.createBlock(&staging.getRegion());
  b.setInsertionPoint(gpu::ReturnOp::create(b));
  Value block =
      gpu::BlockIdOp::create(b, gpu::Dimension::x,
                             b.getIndexAttr(std::clamp<int64_t>(
                                 bound.value_or(kMaxBlocks), 1, kMaxBlocks)));
  space.inlineIteration(b, b.add(block, first), bound);

  Captures captures(staging.getRegion());
  ValueRange arguments(captures.arguments.getArrayRef());
  b.setInsertionPointToEnd(kernels.getBody());
  auto kernel = gpu::GPUFuncOp::create(
      b, name, b.getFunctionType(arguments.getTypes(), {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  kernel.setKnownBlockSize(ArrayRef<int32_t>{static_cast<int>(threads), 1, 1});
  if (directives)
    for (NamedAttribute directive : cast<DictionaryAttr>(directives))
      kernel->setAttr(directive.getName(), directive.getValue());

  IRMapping mapping;
  mapping.map(arguments, kernel.getArguments());
  b.setInsertionPointToStart(&kernel.front());
  for (Operation *op : captures.copied)
    b.clone(*op, mapping);
  visitUsedValuesDefinedAbove(staging.getRegion(), [&](OpOperand *use) {
    use->set(mapping.lookup(use->get()));
  });
  kernel.front().getOperations().splice(kernel.front().end(),
                                        body->getOperations());

  host.setInsertionPoint(staging);
  gpu::LaunchFuncOp::create(host, kernel, gpu::KernelDim3{blocks, one, one},
                            gpu::KernelDim3{blockSize, one, one}, sharedBytes,
                            arguments);
  staging.erase();
}

namespace {
struct OutlineKernelsPass
    : raddle::impl::OutlineKernelsPassBase<OutlineKernelsPass> {
  void runOnOperation() override {
    SmallVector<scf::ForallOp> grids = getChildForalls(getOperation());
    if (grids.empty())
      return;
    Outliner outliner(getOperation());
    for (scf::ForallOp grid : grids)
      outliner.outline(grid);
  }
};
} // namespace
