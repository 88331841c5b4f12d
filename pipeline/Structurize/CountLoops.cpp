//===- CountLoops.cpp - Counted loops become scf.for ----------------------===//
//
// Needs:      structured control flow, rotated and simplified.
// Guarantees: an scf.while that steps a counter towards a fixed bound is an
//             scf.for, whether it tests at the top or at the bottom, and the
//             counter has its right value afterwards. An scf.for counts in
//             `index`, unless it needs all 64 bits unsigned.
// Method:     a loop that counts upwards keeps its counter, which analyses can
//             then bound; any other counts its trips. A counter that may wrap
//             around and still end the loop is left alone, but an `index` is
//             taken not to overflow.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "pipeline/Analysis/LinearForm.h"
#include "pipeline/Simplify/Passes.h"
#include "pipeline/Structurize/Branches.h"
#include "pipeline/Structurize/Loops.h"
#include "pipeline/Structurize/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_COUNTLOOPSPASS
#include "pipeline/Structurize/Passes.h.inc"
} // namespace raddle

using Predicate = arith::CmpIPredicate;

/// No program lives to see this many trips, and sums near it do not overflow.
static constexpr int64_t kEndless = int64_t(1) << 62;
/// From a start and by a step below this, 64 bits do not wrap in a lifetime.
static constexpr int64_t kSmall = 1 << 16;

namespace {
/// The loop goes on while `predicate(counter or its successor, bound)`.
struct Counter {
  BlockArgument argument;
  Operation *increment;
  Value start, bound;
  /// What is added on each trip: a constant, or else `dynamicStep`.
  int64_t step = 0;
  Value dynamicStep = nullptr;
  Predicate predicate;
  bool testsNext;
  /// The first region is the body, so that it runs once more than tests pass.
  bool testsAtBottom = false;

  Type getType() const { return start.getType(); }
  bool is(std::initializer_list<Predicate> any) const {
    return llvm::is_contained(any, predicate);
  }
  bool isSigned() const {
    return is({Predicate::slt, Predicate::sle, Predicate::sgt, Predicate::sge});
  }
  bool isInclusive() const {
    return is({Predicate::sle, Predicate::ule, Predicate::sge, Predicate::uge});
  }
  bool isUpward() const {
    return is({Predicate::slt, Predicate::sle, Predicate::ult, Predicate::ule});
  }
};

/// Arithmetic that folds as it is written.
struct Arithmetic {
  template <typename Op>
  Value apply(Value lhs, Value rhs) {
    return builder.createOrFold<Op>(loc, lhs, rhs);
  }
  Value constant(int64_t value, Type type) {
    return arith::ConstantOp::create(builder, loc,
                                     builder.getIntegerAttr(type, value));
  }
  Value index(int64_t value) { return constant(value, builder.getIndexType()); }
  Value cast(Value value, Type type, bool isSigned = true) {
    if (value.getType() == type)
      return value;
    return isSigned
               ? builder.createOrFold<arith::IndexCastOp>(loc, type, value)
               : builder.createOrFold<arith::IndexCastUIOp>(loc, type, value);
  }

  /// Returns `value` as an index that compares, signed, as it did.
  Value widen(Value value, bool isSigned);

  OpBuilder builder;
  Location loc;
};
} // namespace

static unsigned getWidth(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

Value Arithmetic::widen(Value value, bool isSigned) {
  Value wide = cast(value, builder.getIndexType(), isSigned);
  if (isSigned || getWidth(value.getType()) < 64 ||
      provesNonNegative(LinearForm::of(wide)))
    return wide;
  return apply<arith::MinUIOp>(wide, index(kEndless));
}

//===----------------------------------------------------------------------===//
// Finding the counter
//===----------------------------------------------------------------------===//

/// Returns what a value of the loop's second region is called in the first.
static Value getInFirstRegion(Value value, scf::WhileOp loop) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (argument && argument.getOwner() == loop.getAfterBody())
    return loop.getConditionOp().getArgs()[argument.getArgNumber()];
  return value;
}

/// Returns the step, if `value` is `argument` plus or minus one.
static Value matchIncrement(Value value, Value argument, scf::WhileOp loop) {
  Operation *op = value.getDefiningOp();
  if (!isa_and_present<arith::AddIOp, arith::SubIOp>(op))
    return nullptr;
  if (getInFirstRegion(op->getOperand(0), loop) == argument)
    return op->getOperand(1);
  if (isa<arith::AddIOp>(op) &&
      getInFirstRegion(op->getOperand(1), loop) == argument)
    return op->getOperand(0);
  return nullptr;
}

static Predicate swapSides(Predicate predicate) {
  static constexpr std::pair<Predicate, Predicate> kMirrors[] = {
      {Predicate::slt, Predicate::sgt},
      {Predicate::sle, Predicate::sge},
      {Predicate::ult, Predicate::ugt},
      {Predicate::ule, Predicate::uge}};
  for (auto [less, greater] : kMirrors)
    if (predicate == less || predicate == greater)
      return predicate == less ? greater : less;
  return predicate;
}

static std::optional<Counter> matchCounter(scf::WhileOp loop, Value tested,
                                           Predicate predicate, Value bound) {
  for (auto [argument, start, yielded] :
       llvm::zip_equal(loop.getBeforeArguments(), loop.getInits(),
                       loop.getYieldedValues())) {
    Value next = getInFirstRegion(yielded, loop);
    Value step = matchIncrement(next, argument, loop);
    if (!step)
      continue;
    Operation *increment = next.getDefiningOp();
    if (tested != argument &&
        (matchIncrement(tested, argument, loop) != step ||
         tested.getDefiningOp()->getName() != increment->getName()))
      continue;
    if (!hoist(bound, loop) || !hoist(step, loop))
      return std::nullopt;

    Counter counter{.argument = argument,
                    .increment = increment,
                    .start = start,
                    .bound = bound,
                    .predicate = predicate,
                    .testsNext = tested != argument};
    bool adds = isa<arith::AddIOp>(increment);
    if (std::optional<int64_t> known = getConstantIntValue(step);
        known && *known > -kEndless && *known < kEndless)
      counter.step = adds ? *known : -*known;
    else if (adds)
      counter.dynamicStep = step;
    return counter;
  }
  return std::nullopt;
}

static bool startsSmall(const Counter &counter) {
  std::optional<int64_t> start = getConstantIntValue(counter.start);
  return start && *start >= 0 && *start < kSmall && counter.step > 0 &&
         counter.step < kSmall &&
         *start + counter.step <= llvm::maxIntN(getWidth(counter.getType()));
}

/// Returns true if the counter cannot wrap around in a loop that ends.
static bool reachesBoundDirectly(const Counter &counter) {
  unsigned width = getWidth(counter.getType());
  if (counter.dynamicStep)
    return counter.getType().isIndex() && counter.is({Predicate::slt}) &&
           !counter.testsNext;
  int64_t stride = std::abs(counter.step);
  if (stride == 0 || stride > llvm::maxIntN(width) ||
      counter.is({Predicate::eq}))
    return false;
  if (counter.is({Predicate::ne}))
    return stride == 1;
  if (counter.isUpward() != (counter.step > 0))
    return false;
  // Past the end, a power of two would only meet the same values again.
  if (llvm::isPowerOf2_64(stride) ||
      (counter.getType().isIndex() && counter.isSigned()) ||
      (width == 64 && startsSmall(counter)))
    return true;
  if (!counter.isSigned())
    return false;
  std::optional<int64_t> bound = getConstantIntValue(counter.bound);
  return cast<arith::ArithIntegerOverflowFlagsInterface>(counter.increment)
             .hasNoSignedWrap() ||
         (bound && *bound <= llvm::maxIntN(width) - stride &&
          *bound >= llvm::minIntN(width) + stride);
}

static std::optional<Counter> findCounter(scf::WhileOp loop) {
  auto test =
      loop.getConditionOp().getCondition().getDefiningOp<arith::CmpIOp>();
  if (!test || getWidth(test.getLhs().getType()) < 8)
    return std::nullopt;
  std::optional<Counter> counter =
      matchCounter(loop, test.getLhs(), test.getPredicate(), test.getRhs());
  if (!counter)
    counter = matchCounter(loop, test.getRhs(), swapSides(test.getPredicate()),
                           test.getLhs());
  if (!counter)
    return std::nullopt;
  if (counter->is({Predicate::ne}) && counter->step == 1 &&
      !counter->testsNext && matchPattern(counter->start, m_Zero()))
    counter->predicate = Predicate::ult;
  if (!reachesBoundDirectly(*counter))
    return std::nullopt;

  // The region that is not the body runs once more or less than the other, so
  // it has to be harmless.
  auto second = loop.getAfterBody()->without_terminator();
  bool hasBody = llvm::any_of(
      second, [&](Operation &op) { return &op != counter->increment; });
  if (hasBody && llvm::all_of(loop.getBeforeBody()->without_terminator(),
                              [](Operation &op) { return isScalarOp(&op); }))
    return counter;
  counter->testsAtBottom = true;
  if (llvm::all_of(second, [](Operation &op) {
        return isScalarOp(&op) && isSpeculatable(&op) &&
               !isa<tensor::ExtractOp>(op);
      }))
    return counter;
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

/// Returns true if the counter itself can be the variable of an scf.for.
static bool keepsCounter(const Counter &counter) {
  if (!counter.isUpward())
    return false;
  bool isNarrow = getWidth(counter.getType()) < 64;
  bool isPlain = !counter.testsNext && !counter.testsAtBottom;
  if (isNarrow || !counter.isSigned())
    return startsSmall(counter) || (isNarrow && isPlain);
  return counter.getType().isIndex() || (isPlain && !counter.isInclusive());
}

static std::array<Value, 3> createCounterRange(Arithmetic &math,
                                               const Counter &counter) {
  Value lower = math.widen(counter.start, counter.isSigned());
  Value upper = math.widen(counter.bound, counter.isSigned());
  Value step = math.index(counter.step), one = math.index(1);
  if (counter.dynamicStep) {
    step = math.apply<arith::MaxSIOp>(counter.dynamicStep, one);
    auto compare = [&](Value lhs, Value rhs) {
      return math.builder.createOrFold<arith::CmpIOp>(math.loc, Predicate::sge,
                                                      lhs, rhs);
    };
    Value advances = compare(counter.dynamicStep, one);
    cf::AssertOp::create(
        math.builder, math.loc,
        math.apply<arith::OrIOp>(advances, compare(lower, upper)),
        "the loop would never end: its step is not positive");
  }
  if (counter.isInclusive())
    upper = math.apply<arith::AddIOp>(upper, one);
  if (counter.testsNext && !counter.testsAtBottom)
    upper = math.apply<arith::SubIOp>(upper, step);
  if (!counter.testsNext && counter.testsAtBottom)
    upper = math.apply<arith::AddIOp>(upper, step);
  if (counter.testsAtBottom)
    upper = math.apply<arith::MaxSIOp>(upper,
                                       math.apply<arith::AddIOp>(lower, one));
  return {lower, upper, step};
}

static std::array<Value, 3> createTripRange(Arithmetic &math,
                                            const Counter &counter) {
  Type type = counter.getType();
  Value first = math.apply<arith::AddIOp>(
      counter.start, math.constant(counter.testsNext ? counter.step : 0, type));
  Value distance = counter.step > 0
                       ? math.apply<arith::SubIOp>(counter.bound, first)
                       : math.apply<arith::SubIOp>(first, counter.bound);
  if (!counter.isInclusive())
    distance = math.apply<arith::SubIOp>(distance, math.constant(1, type));
  Value strides = math.apply<arith::DivUIOp>(
      distance, math.constant(std::abs(counter.step), type));

  Value zero = math.index(0), one = math.index(1);
  Value passes =
      math.apply<arith::AddIOp>(math.widen(strides, /*isSigned=*/false), one);
  Value entered = math.builder.createOrFold<arith::CmpIOp>(
      math.loc, counter.predicate, first, counter.bound);
  passes = math.builder.createOrFold<arith::SelectOp>(math.loc, entered, passes,
                                                      zero);
  return {zero,
          math.apply<arith::AddIOp>(passes, math.index(counter.testsAtBottom)),
          one};
}

/// Lets those who extend `narrow` to an index use `wide`, which it was cut
/// from.
static void bypassCasts(Value narrow, Value wide, bool isSigned) {
  bool isExact = getWidth(narrow.getType()) == 64;
  auto loop = scf::getForInductionVarOwner(wide);
  bool isNatural = getConstantIntValue(loop.getLowerBound()).value_or(-1) >= 0;
  for (Operation *user : narrow.getUsers())
    if ((isa<arith::IndexCastOp>(user) && (isSigned || isExact)) ||
        (isa<arith::IndexCastUIOp>(user) &&
         (isNatural || !isSigned || isExact)))
      if (user->getResult(0).getType().isIndex())
        user->getResult(0).replaceAllUsesWith(wide);
}

static bool convertToFor(scf::WhileOp loop, const Counter &counter) {
  // What a loop that tests at the bottom gives out, it must carry.
  SmallVector<Value> next =
      llvm::map_to_vector(loop.getYieldedValues(),
                          [&](Value v) { return getInFirstRegion(v, loop); });
  scf::ConditionOp test = loop.getConditionOp();
  SmallVector<Value> alsoCarried;
  if (counter.testsAtBottom)
    for (auto [value, result] : llvm::zip(test.getArgs(), loop.getResults()))
      if (!result.use_empty() && value != counter.argument &&
          !llvm::is_contained(next, value))
        alsoCarried.push_back(value);
  if (llvm::any_of(ValueRange(alsoCarried).getTypes(),
                   llvm::IsaPred<ShapedType>) ||
      (counter.testsAtBottom && counter.dynamicStep))
    return false;

  Arithmetic math{OpBuilder(loop), loop.getLoc()};
  Type type = counter.getType();
  bool keeps = keepsCounter(counter);
  auto [lower, upper, step] = keeps ? createCounterRange(math, counter)
                                    : createTripRange(math, counter);
  SmallVector<Value> inits = loop.getInits();
  for (Value value : alsoCarried)
    inits.push_back(createUndefined(math.builder, math.loc, value.getType()));
  auto counted =
      scf::ForOp::create(math.builder, math.loc, lower, upper, step, inits);
  auto counterAfter = [&](Value trips) {
    Value stride = counter.dynamicStep ? counter.dynamicStep
                                       : math.constant(counter.step, type);
    return math.apply<arith::AddIOp>(
        counter.start,
        math.apply<arith::MulIOp>(math.cast(trips, type), stride));
  };

  unsigned position = counter.argument.getArgNumber();
  SmallVector<Value> finals = counted.getResults();
  Value trips = createTripCount(math.builder, counted);
  finals[position] = counterAfter(trips);
  IRMapping outside;
  if (counter.testsAtBottom) {
    outside.map(llvm::concat<Value>(next, alsoCarried), finals);
    outside.map(counter.argument,
                counterAfter(math.apply<arith::SubIOp>(trips, math.index(1))));
  } else {
    outside.map(loop.getBeforeArguments(), finals);
    for (Operation &op : loop.getBeforeBody()->without_terminator())
      math.builder.clone(op, outside);
  }
  for (auto [value, result] : llvm::zip(test.getArgs(), loop.getResults()))
    result.replaceAllUsesWith(outside.lookupOrDefault(value));

  Block *body = counted.getBody();
  math.builder.setInsertionPointToEnd(body);
  SmallVector<Value> arguments(
      counted.getRegionIterArgs().take_front(next.size()));
  Value variable = counted.getInductionVar();
  arguments[position] =
      keeps ? math.cast(variable, type) : counterAfter(variable);
  scf::YieldOp yield = loop.getYieldOp();
  yield.getResultsMutable().append(alsoCarried);
  IRRewriter rewriter(loop.getContext());
  Block *after = loop.getAfterBody();
  rewriter.mergeBlocks(loop.getBeforeBody(), body, arguments);
  rewriter.mergeBlocks(after, body, test.getArgs());
  test.erase();
  loop.erase();
  if (keeps && !type.isIndex())
    bypassCasts(arguments[position], variable, counter.isSigned());
  return true;
}

static bool countInIndex(scf::ForOp loop) {
  Value variable = loop.getInductionVar();
  Type type = variable.getType();
  bool isSigned = !loop.getUnsignedCmp();
  auto isSmall = [](Value value) {
    std::optional<int64_t> known = getConstantIntValue(value);
    return known && *known >= 0 && *known < kSmall;
  };
  if (isSigned ? type.isIndex()
               : getWidth(type) == 64 && !(isSmall(loop.getLowerBound()) &&
                                           isSmall(loop.getStep())))
    return false;

  Arithmetic math{OpBuilder(loop), loop.getLoc()};
  for (OpOperand &bound : loop->getOpOperands().take_front(3))
    bound.set(math.widen(bound.get(), isSigned));
  loop.setUnsignedCmp(false);
  if (type.isIndex())
    return true;
  variable.setType(math.builder.getIndexType());
  math.builder.setInsertionPointToStart(loop.getBody());
  Value narrow = math.cast(variable, type);
  variable.replaceAllUsesExcept(narrow, narrow.getDefiningOp());
  bypassCasts(narrow, variable, isSigned);
  return true;
}

namespace {
struct CountLoopsPass : raddle::impl::CountLoopsPassBase<CountLoopsPass> {
  void runOnOperation() override {
    bool changed = false;
    getOperation()->walk([&](Operation *op) {
      if (auto loop = dyn_cast<scf::ForOp>(op))
        changed |= countInIndex(loop);
      else if (auto loop = dyn_cast<scf::WhileOp>(op))
        if (std::optional<Counter> counter = findCounter(loop))
          changed |= convertToFor(loop, *counter);
    });
    if (changed)
      simplify(getOperation());
  }
};
} // namespace
