//===- DeviceState.cpp - What a call keeps on the device ------------------===//

#include "pipeline/Map/DeviceState.h"

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Arena.h"
#include "pipeline/Analysis/Launches.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::control;

using Predicate = arith::CmpIPredicate;

/// Every buffer is aligned to this.
static constexpr int64_t kCellBytes = 16;
static constexpr int64_t kAlarm = 1, kOneBlock = int64_t{1} << 32;

static Value word(IndexBuilder &b, int64_t value) {
  return arith::ConstantIntOp::create(b, value, 64);
}

static Value isZero(IndexBuilder &b, Value index) {
  return arith::CmpIOp::create(b, Predicate::eq, index, b.constant(0));
}

bool control::hasChecks(Operation *op) {
  return op->walk([](cf::AssertOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

void control::enterIf(IndexBuilder &b, Value condition) {
  b.setInsertionPoint(
      scf::IfOp::create(b, condition, /*withElseRegion=*/false).thenYield());
}

void control::enterLeader(IndexBuilder &b) {
  enterIf(b, isZero(b, b.add(gpu::BlockIdOp::create(b, gpu::Dimension::x),
                             gpu::ThreadIdOp::create(b, gpu::Dimension::x))));
}

Values Kernel::getMapOperands() {
  Values operands;
  function.walk([&](TensorMapOp map) {
    for (Value operand : map->getOperands())
      for (Value origin : findOrigins(operand))
        if (auto parameter = dyn_cast<BlockArgument>(origin))
          operands.insert(launch.getKernelOperand(parameter.getArgNumber()));
  });
  return operands;
}

Value Kernel::pass(Value value) {
  unsigned index = function.getNumArguments();
  (void)function.insertArgument(index, value.getType(), {}, value.getLoc());
  launch.getKernelOperandsMutable().append(value);
  return function.getArgument(index);
}

Kernel DeviceState::getKernel(gpu::LaunchFuncOp launch) {
  return {launch, kernels.lookup<gpu::GPUFuncOp>(launch.getKernelName())};
}

Kernel DeviceState::clone(IndexBuilder &host, Kernel kernel) {
  Kernel copy{cast<gpu::LaunchFuncOp>(host.clone(*kernel.launch)),
              kernel.function.clone()};
  copy.launch.setKernelAttr(SymbolRefAttr::get(
      copy.launch.getKernelModuleName(),
      FlatSymbolRefAttr::get(kernels.insert(copy.function))));
  return copy;
}

Kernel DeviceState::addKernel(IndexBuilder &host, StringRef name, Value blocks,
                              int64_t threads, int64_t sharedBytes) {
  OpBuilder b(host.getContext());
  auto function =
      gpu::GPUFuncOp::create(b, host.getLoc(), name, b.getFunctionType({}, {}));
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  function.setKnownBlockSize(
      ArrayRef<int32_t>{static_cast<int32_t>(threads), 1, 1});
  kernels.insert(function);
  b.setInsertionPointToEnd(&function.front());
  gpu::ReturnOp::create(b, host.getLoc());

  Value one = host.constant(1), shared;
  if (sharedBytes)
    shared = arith::ConstantIntOp::create(host, sharedBytes, 32);
  gpu::KernelDim3 block{host.constant(threads), one, one};
  return {gpu::LaunchFuncOp::create(host, function,
                                    gpu::KernelDim3{blocks, one, one}, block,
                                    shared, ValueRange()),
          function};
}

/// The cells' memory lasts until the call ends.
Value DeviceState::addCell(Type type) {
  IndexBuilder b(memory ? memory.getDefiningOp() : &entry.front().front());
  b.setLoc(entry.getLoc());
  int64_t offset = kCellBytes * cells.size();
  Value bytes = b.constant(offset + kCellBytes);
  if (!memory)
    memory = memref::AllocOp::create(
        b, MemRefType::get({ShapedType::kDynamic}, b.getI8Type()), bytes);
  memory.getDefiningOp()->setOperand(0, bytes);
  memory.getDefiningOp()->setAttr(kCellsAttrName, b.getUnitAttr());

  b.setInsertionPointAfterValue(memory);
  auto cell = memref::ViewOp::create(b, MemRefType::get({}, type), memory,
                                     b.constant(offset), ValueRange());
  cell->setAttr(kTemporaryAttrName, b.getUnitAttr());
  cells.insert(cell);
  return cell;
}

Value DeviceState::getSignal() {
  if (!signal) {
    signal = addCell(IntegerType::get(entry.getContext(), 64));
    IndexBuilder b(signal.getDefiningOp());
    b.setInsertionPointAfterValue(signal);
    gpu::MemsetOp::create(b, TypeRange(), ValueRange(), signal, word(b, 0));
  }
  return signal;
}

/// Builds one PTX instruction on the signal. LLVM would not keep its scope.
static Value access(IndexBuilder &b, StringRef instruction, Value signal,
                    ValueRange more = {}) {
  SmallVector<Value> operands = {
      arith::IndexCastOp::create(b, b.getI64Type(), getAddress(b, signal))};
  llvm::append_range(operands, more);
  std::string text =
      (instruction + " $0, [$1]" + (more.empty() ? ";" : ", $2;")).str();
  return LLVM::InlineAsmOp::create(
             b, b.getI64Type(), operands, text,
             more.empty() ? "=l,l,~{memory}" : "=l,l,l,~{memory}",
             /*has_side_effects=*/true, /*is_align_stack=*/false,
             LLVM::TailCallKind::None, nullptr, nullptr)
      .getRes();
}

static Value isRaised(IndexBuilder &b, Value seen) {
  return arith::CmpIOp::create(b, Predicate::ne,
                               arith::AndIOp::create(b, seen, word(b, kAlarm)),
                               word(b, 0));
}

/// The vote is a barrier, so the threads of a block leave together or not at
/// all.
void DeviceState::buildGuard(IndexBuilder &b) {
  OpBuilder::InsertionGuard guard(b);
  Value raised = arith::ExtUIOp::create(
      b, b.getI32Type(),
      isRaised(b, access(b, "ld.relaxed.gpu.global.b64", getSignal())));
  auto vote = NVVM::BarrierOp::create(
      b, b.getI32Type(), nullptr, nullptr,
      b.getAttr<NVVM::BarrierReductionAttr>(NVVM::BarrierReduction::OR),
      raised);
  enterIf(b, arith::CmpIOp::create(b, Predicate::ne, vote.getRes(),
                                   arith::ConstantIntOp::create(b, 0, 32)));
  NVVM::Exit::create(b);
}

/// The thread exits next, which lets the rest of its block through any barrier.
/// The fence sees to it that they find the alarm there.
void DeviceState::buildAlarm(cf::AssertOp check) {
  IndexBuilder b(check);
  enterIf(b, arith::XOrIOp::create(b, check.getArg(),
                                   arith::ConstantIntOp::create(b, 1, 1)));
  access(b, "atom.relaxed.gpu.global.or.b64", getSignal(), word(b, kAlarm));
  NVVM::MembarOp::create(b, NVVM::MemScopeKind::GPU);
}

/// The first thread of each block adds to the count, with a release that covers
/// its block's writes by way of the barrier before it. Block 0 adds so much
/// that all together flip the top bit, and leave the rest as it was: the count
/// never needs a reset.
void DeviceState::buildGridBarrier(IndexBuilder &b, bool mayFail) {
  gpu::BarrierOp::create(b);
  {
    OpBuilder::InsertionGuard guard(b);
    Value others =
        b.sub(gpu::GridDimOp::create(b, gpu::Dimension::x), b.constant(1));
    enterIf(b, arith::AndIOp::create(
                   b, isZero(b, gpu::ThreadIdOp::create(b, gpu::Dimension::x)),
                   b.less(b.constant(0), others)));
    Value one = b.constant(kOneBlock);
    Value share = arith::SelectOp::create(
        b, isZero(b, gpu::BlockIdOp::create(b, gpu::Dimension::x)),
        b.sub(b.constant(INT64_MIN), b.mul(others, one)), one);
    Value before =
        access(b, "atom.release.gpu.global.add.u64", getSignal(),
               Value(arith::IndexCastOp::create(b, b.getI64Type(), share)));

    auto wait = scf::WhileOp::create(b, TypeRange(), ValueRange());
    b.createBlock(&wait.getAfter());
    scf::YieldOp::create(b);
    b.createBlock(&wait.getBefore());
    Value seen = access(b, "ld.acquire.gpu.global.b64", getSignal());
    Value isWaiting = arith::CmpIOp::create(
        b, Predicate::sge, arith::XOrIOp::create(b, seen, before), word(b, 0));
    if (mayFail)
      isWaiting = arith::SelectOp::create(b, isRaised(b, seen),
                                          arith::ConstantIntOp::create(b, 0, 1),
                                          isWaiting);
    scf::ConditionOp::create(b, isWaiting, ValueRange());
  }
  if (mayFail)
    buildGuard(b);
  else
    gpu::BarrierOp::create(b);
}

void DeviceState::buildCopyCount(IndexBuilder &b, Value bytes) {
  if (!copyCounter) {
    IndexBuilder host(&entry.front().front());
    copyCounter =
        CopyCounterOp::create(host, MemRefType::get({}, b.getIndexType()));
  }
  OpBuilder::InsertionGuard guard(b);
  enterIf(b, arith::CmpIOp::create(b, Predicate::ne, getAddress(b, copyCounter),
                                   b.constant(0)));
  enterLeader(b);
  Value sum = memref::LoadOp::create(b, copyCounter, ValueRange());
  memref::StoreOp::create(b, b.add(sum, bytes), copyCounter, ValueRange());
}
