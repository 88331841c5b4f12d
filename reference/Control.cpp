//===- Control.cpp - Calls, loops, conditionals and asserts ---------------===//

#include "reference/Ops.h"

#include "dialects/Raddle.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <map>
#include <vector>

using namespace mlir;

namespace raddle::reference {

static Step decode(Decoder &decoder, func::CallOp op) {
  Function *callee = &decoder.decodeFunction(
      decoder.lookUp<func::FuncOp>(op, op.getCalleeAttr()));
  return [op, callee, operands = decoder.getUses(op.getOperands()),
          results = decoder.getSlots(op.getResults())]() -> LogicalResult {
    if (callee->running)
      return fail(op) << "this call is recursive";
    llvm::SaveAndRestore running(callee->running, true);
    transfer(operands, callee->arguments);
    if (failed(callee->body()))
      return failure();
    transfer(callee->results, results);
    return success();
  };
}

static Step decode(Decoder &decoder, cf::AssertOp op) {
  return [op = op.getOperation(), message = op.getMsg(),
          holds = decoder.getBits(op.getArg()),
          lanes = decoder.getLanes()]() -> LogicalResult {
    if (llvm::is_contained(ArrayRef(holds, *lanes), 0))
      return fail(op) << message;
    return success();
  };
}

static Step decode(Decoder & /*decoder*/, ub::UnreachableOp op) {
  return [op]() -> LogicalResult {
    return fail(op) << "reached code that is marked unreachable";
  };
}

static Step decode(Decoder &decoder, scf::IfOp op) {
  return [condition = decoder.getBits(op.getCondition()),
          onTrue = decoder.decodeRegion(op.getThenRegion(), op.getResults()),
          onFalse = decoder.decodeRegion(op.getElseRegion(), op.getResults())] {
    return *condition ? onTrue() : onFalse();
  };
}

static Step decode(Decoder &decoder, scf::IndexSwitchOp op) {
  std::map<Bits, Step> cases;
  for (auto [value, region] :
       llvm::zip_equal(op.getCases(), op.getCaseRegions()))
    cases[value] = decoder.decodeRegion(region, op.getResults());
  return
      [cases = std::move(cases), flag = decoder.getBits(op.getArg()),
       other = decoder.decodeRegion(op.getDefaultRegion(), op.getResults())] {
        auto found = cases.find(*flag);
        return found == cases.end() ? other() : found->second();
      };
}

/// The trips from `lower` to a larger `upper`, with no overflow on the way.
static Bits countTrips(Bits lower, Bits upper, Bits step) {
  return (upper - lower - 1) / step + 1;
}

static Step decode(Decoder &decoder, scf::ForOp op) {
  return [op, format = IntFormat(op.getInductionVar().getType()),
          isUnsigned = op.getUnsignedCmp(),
          bounds = decoder.getIndices(op.getOperands().take_front(3)),
          index = decoder.getBits(op.getInductionVar()),
          inits = decoder.getUses(op.getInitArgs()),
          carried = decoder.getSlots(op.getRegionIterArgs()),
          results = decoder.getSlots(op.getResults()),
          body = decoder.decodeRegion(
              op.getRegion(), op.getRegionIterArgs())]() -> LogicalResult {
    auto isLess = [&](Bits a, Bits b) {
      return isUnsigned ? a < b : format.toSigned(a) < format.toSigned(b);
    };
    Bits lower = *bounds.slots[0];
    Bits upper = *bounds.slots[1];
    Bits step = *bounds.slots[2];
    Bits trips = 0;
    if (isLess(lower, upper)) {
      if (!isLess(0, step))
        return fail(op) << "the step of this loop is not positive";
      trips = countTrips(0, format.wrap(upper - lower), step);
    }
    transfer(inits, carried);
    for (Bits trip = 0; trip < trips; ++trip) {
      *index = format.wrap(lower + trip * step);
      if (failed(body()))
        return failure();
    }
    transfer(carried, results);
    return success();
  };
}

static Step decode(Decoder &decoder, scf::WhileOp op) {
  Slots passed = decoder.getSlots(op.getAfterArguments());
  Step before = decoder.decodeRegion(op.getBefore(), [&](Operation *end) {
    return [passed, args = decoder.getUses(end->getOperands().drop_front())] {
      transfer(args, passed);
      return success();
    };
  });
  return [passed, before = std::move(before),
          after = decoder.decodeRegion(op.getAfter(), op.getBeforeArguments()),
          goOn = decoder.getBits(op.getConditionOp().getCondition()),
          inits = decoder.getUses(op.getInits()),
          carried = decoder.getSlots(op.getBeforeArguments()),
          results = decoder.getSlots(op.getResults())] {
    transfer(inits, carried);
    while (succeeded(before())) {
      if (!*goOn) {
        transfer(passed, results);
        return success();
      }
      if (failed(after()))
        break;
    }
    return failure();
  };
}

LogicalResult forEachPoint(Operation *op, ArrayRef<int64_t> lower,
                           ArrayRef<int64_t> upper, ArrayRef<int64_t> steps,
                           ArrayRef<Slot> indices, const Step &body) {
  Extents trips;
  for (auto [from, to, step] : llvm::zip_equal(lower, upper, steps)) {
    if (from >= to)
      return success();
    if (step <= 0)
      return fail(op) << "the step of this loop is not positive";
    trips.push_back(static_cast<int64_t>(countTrips(from, to, step)));
  }
  Extents point(trips.size(), 0);
  do {
    for (auto [axis, index] : llvm::enumerate(indices))
      *index.bits = lower[axis] + static_cast<Bits>(point[axis]) * steps[axis];
    if (failed(body()))
      return failure();
  } while (advance(point, trips));
  return success();
}

/// Every iteration reads the shared outs as they were before the loop, and
/// writes to the results.
static Step decode(Decoder &decoder, scf::ForallOp op) {
  std::vector<Step> inserts;
  for (Operation &yielding : op.getTerminator().getYieldingOps()) {
    auto insert = dyn_cast<tensor::ParallelInsertSliceOp>(yielding);
    if (!insert)
      return decoder.refuse(&yielding, "");
    unsigned number = cast<BlockArgument>(insert.getDest()).getArgNumber();
    inserts.emplace_back(
        [window = Window(decoder, insert, insert.getSourceType()),
         part = decoder.getArray(insert.getSource()),
         whole = decoder.getArray(op.getResult(number - op.getRank()))] {
          return window.assign(*whole, *part);
        });
  }
  Step body = decoder.decodeRegion(op.getRegion(), [&](Operation *) {
    return [inserts = std::move(inserts)] {
      return success(
          llvm::all_of(inserts, [](const Step &s) { return succeeded(s()); }));
    };
  });

  Slots outs = decoder.getSlots(op.getOutputs());
  for (Slot &out : outs)
    out.last = false;
  Slots shared = decoder.getSlots(op.getRegionOutArgs());
  Step iterate = [outs, shared, body = std::move(body)] {
    transfer(outs, shared);
    return body();
  };
  return [op, outs, iterate = std::move(iterate),
          lower = decoder.getIndices(op.getMixedLowerBound()),
          upper = decoder.getIndices(op.getMixedUpperBound()),
          steps = decoder.getIndices(op.getMixedStep()),
          indices = decoder.getSlots(op.getInductionVars()),
          results = decoder.getSlots(op.getResults())] {
    for (auto [out, result] : llvm::zip_equal(outs, results))
      *result.array = out.array->clone();
    return forEachPoint(op, lower.read(), upper.read(), steps.read(), indices,
                        iterate);
  };
}

static Step decode(Decoder &decoder, scf::ParallelOp op) {
  Step body = decoder.decodeRegion(op.getRegion(), [&](Operation *reduce) {
    std::vector<Step> reductions;
    for (auto [region, result, operand] : llvm::zip_equal(
             reduce->getRegions(), op.getResults(), reduce->getOpOperands())) {
      reductions.emplace_back(
          [pair = Slots{decoder.getSlot(result), decoder.getUse(operand)},
           arguments = decoder.getSlots(region.getArguments()),
           combine = decoder.decodeRegion(region, ValueRange(result))] {
            transfer(pair, arguments);
            return combine();
          });
    }
    return [reductions = std::move(reductions)] {
      return success(llvm::all_of(
          reductions, [](const Step &s) { return succeeded(s()); }));
    };
  });
  return [op, body = std::move(body),
          lower = decoder.getIndices(op.getLowerBound()),
          upper = decoder.getIndices(op.getUpperBound()),
          steps = decoder.getIndices(op.getStep()),
          indices = decoder.getSlots(op.getInductionVars()),
          inits = decoder.getUses(op.getInitVals()),
          results = decoder.getSlots(op.getResults())] {
    transfer(inits, results);
    return forEachPoint(op, lower.read(), upper.read(), steps.read(), indices,
                        body);
  };
}

Step decodeControl(Decoder &decoder, Operation *op) {
  if (isa<scf::ExecuteRegionOp, memref::AllocaScopeOp, GraphOp>(op))
    return decoder.decodeRegion(op->getRegion(0), op->getResults());
  return TypeSwitch<Operation *, Step>(op)
      .Case<func::CallOp, cf::AssertOp, ub::UnreachableOp, scf::IfOp,
            scf::IndexSwitchOp, scf::ForOp, scf::WhileOp, scf::ForallOp,
            scf::ParallelOp>([&](auto known) { return decode(decoder, known); })
      .Default(Step());
}

} // namespace raddle::reference
