//===- IndexSystem.cpp - Integer constraints on indices -------------------===//

#include "pipeline/Analysis/IndexSystem.h"

#include "mlir/Analysis/Presburger/IntegerRelation.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/ShapedOpInterfaces.h"
#include "pipeline/Analysis/Omega.h"

using namespace mlir;
using namespace raddle;
using llvm::DynamicAPInt;
using presburger::Simplex;

/// These keep the cost of a question independent of the size of the program.
static constexpr unsigned kMaxTranslatedValues = 160;
static constexpr unsigned kMaxSolvedVariables = 48;
static constexpr unsigned kMaxEnclosingOps = 16;

static std::optional<int64_t> toInt64(const DynamicAPInt &value) {
  if (value < INT64_MIN || value > INT64_MAX)
    return std::nullopt;
  return static_cast<int64_t>(value);
}

static unsigned getWidth(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

//===----------------------------------------------------------------------===//
// IndexExpr
//===----------------------------------------------------------------------===//

IndexExpr IndexExpr::operator+(const IndexExpr &other) const {
  IndexExpr sum = *this;
  sum.terms.resize(std::max(terms.size(), other.terms.size()));
  for (auto [term, added] : llvm::zip(sum.terms, other.terms))
    term += added;
  return sum;
}

IndexExpr IndexExpr::operator-(const IndexExpr &other) const {
  return *this + other * -1;
}

IndexExpr IndexExpr::operator*(int64_t factor) const {
  IndexExpr product = *this;
  for (DynamicAPInt &term : product.terms)
    term *= factor;
  return product;
}

bool IndexExpr::operator==(const IndexExpr &other) const {
  return (*this - other).getConstant() == 0;
}

std::optional<int64_t> IndexExpr::getConstant() const {
  for (const DynamicAPInt &term : llvm::drop_begin(terms))
    if (term != 0)
      return std::nullopt;
  return toInt64(terms.front());
}

//===----------------------------------------------------------------------===//
// Variables and constraints
//===----------------------------------------------------------------------===//

IndexExpr IndexSystem::addVariable(Precision precision) {
  variables.push_back(precision);
  relaxation.appendVariable();
  IndexExpr expr;
  expr.terms.resize(variables.size() + 1);
  expr.terms.back() = 1;
  return expr;
}

IndexExpr IndexSystem::addBelow(const IndexExpr &end, Precision precision) {
  if (end == 1)
    return 0;
  IndexExpr variable = addVariable(precision);
  assumeAtMost(0, variable);
  assumeAtMost(variable, end - 1);
  return variable;
}

IndexExpr IndexSystem::apply(StringRef function, const IndexExpr &lhs,
                             const IndexExpr &rhs, Precision atBest,
                             function_ref<void(const IndexExpr &)> constrain) {
  for (const Application &known : applications)
    if (known.function == function && known.lhs == lhs && known.rhs == rhs)
      return known.result;
  IndexExpr result =
      addVariable(std::max({atBest, getPrecision(lhs), getPrecision(rhs)}));
  applications.push_back({function, lhs, rhs, result});
  constrain(result);
  return result;
}

IndexExpr IndexSystem::multiply(const IndexExpr &lhs, const IndexExpr &rhs) {
  if (std::optional<int64_t> factor = rhs.getConstant())
    return lhs * *factor;
  if (std::optional<int64_t> factor = lhs.getConstant())
    return rhs * *factor;
  return apply("mul", lhs, rhs, Loose, [&](const IndexExpr &product) {
    if (!isNonNegative(lhs) || !isNonNegative(rhs))
      return;
    assumeAtMost(0, product);
    if (std::optional<int64_t> most = getUpperBound(lhs))
      assumeAtMost(product, rhs * *most);
    if (std::optional<int64_t> most = getUpperBound(rhs))
      assumeAtMost(product, lhs * *most);
  });
}

IndexExpr IndexSystem::floorDiv(const IndexExpr &expr, int64_t divisor) {
  if (divisor == 1)
    return expr;
  std::optional<int64_t> least = getLowerBound(expr);
  std::optional<int64_t> most = getUpperBound(expr);
  if (least && most &&
      llvm::divideFloorSigned(*least, divisor) ==
          llvm::divideFloorSigned(*most, divisor))
    return llvm::divideFloorSigned(*most, divisor);
  return apply("div", expr, divisor, Exact, [&](const IndexExpr &quotient) {
    assumeAtMost(quotient * divisor, expr);
    assumeAtMost(expr, quotient * divisor + (divisor - 1));
    // Over the rationals, these do not follow from the two above.
    if (least)
      assumeAtMost(llvm::divideFloorSigned(*least, divisor), quotient);
    if (most)
      assumeAtMost(quotient, llvm::divideFloorSigned(*most, divisor));
  });
}

IndexExpr IndexSystem::mod(const IndexExpr &expr, int64_t divisor) {
  return expr - floorDiv(expr, divisor) * divisor;
}

IndexSystem::Row IndexSystem::getRow(const IndexExpr &expr) const {
  Row row(llvm::drop_begin(expr.terms));
  row.resize(variables.size());
  row.push_back(expr.terms.front());
  return row;
}

void IndexSystem::assumeAtMost(const IndexExpr &lhs, const IndexExpr &rhs) {
  relaxation.addInequality(getRow(nonNegative.emplace_back(rhs - lhs)));
}

void IndexSystem::assumeEqual(const IndexExpr &lhs, const IndexExpr &rhs) {
  relaxation.addEquality(getRow(zero.emplace_back(rhs - lhs)));
}

void IndexSystem::assumeExact(const IndexExpr &expr) {
  for (auto [term, precision] :
       llvm::zip(llvm::drop_begin(expr.terms), variables))
    if (term != 0)
      precision = Exact;
}

void IndexSystem::assume(Value condition, bool holds, Side side) {
  Operation *op = condition.getDefiningOp();
  if (!op || ++numTranslated > kMaxTranslatedValues)
    return;
  if (holds ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op)) {
    for (Value operand : op->getOperands())
      assume(operand, holds, side);
    return;
  }
  auto compare = dyn_cast<arith::CmpIOp>(op);
  if (!compare || getWidth(compare.getLhs().getType()) == 1)
    return;

  using enum arith::CmpIPredicate;
  arith::CmpIPredicate predicate = compare.getPredicate();
  if (!holds)
    predicate = arith::invertPredicate(predicate);
  IndexExpr low = get(compare.getLhs(), side);
  IndexExpr high = get(compare.getRhs(), side);
  if (predicate == eq)
    return assumeEqual(low, high);
  if (predicate == ne)
    return;
  if (llvm::is_contained({sgt, sge, ugt, uge}, predicate))
    std::swap(low, high);
  if (llvm::is_contained({ult, ule, ugt, uge}, predicate)) {
    if (!isNonNegative(high))
      return;
    assumeAtMost(0, low);
  }
  bool strict = llvm::is_contained({slt, sgt, ult, ugt}, predicate);
  assumeAtMost(low + (strict ? 1 : 0), high);
}

void IndexSystem::assumeReached(Operation *op, Side side) {
  for (unsigned depth = 0; op && depth < kMaxEnclosingOps;
       op = op->getParentOp(), ++depth)
    if (auto branch = dyn_cast_if_present<scf::IfOp>(op->getParentOp()))
      assume(branch.getCondition(), op->getBlock() == branch.thenBlock(), side);
}

//===----------------------------------------------------------------------===//
// Questions
//===----------------------------------------------------------------------===//

IndexSystem::Precision IndexSystem::getPrecision(const IndexExpr &expr) const {
  Precision worst = Exact;
  for (auto [term, precision] :
       llvm::zip(llvm::drop_begin(expr.terms), variables))
    if (term != 0)
      worst = std::max(worst, precision);
  return worst;
}

std::optional<int64_t> IndexSystem::getUpperBound(const IndexExpr &expr) {
  if (std::optional<int64_t> constant = expr.getConstant())
    return constant;
  auto optimum =
      relaxation.computeOptimum(Simplex::Direction::Up, getRow(expr));
  if (!optimum.isBounded())
    return std::nullopt;
  return toInt64(presburger::floor(*optimum));
}

std::optional<int64_t> IndexSystem::getLowerBound(const IndexExpr &expr) {
  // Complementing, unlike negating, cannot overflow.
  std::optional<int64_t> complement = getUpperBound(IndexExpr(-1) - expr);
  return complement ? std::optional(~*complement) : std::nullopt;
}

bool IndexSystem::isNonNegative(const IndexExpr &expr) {
  return getLowerBound(expr) >= 0;
}

std::optional<bool> IndexSystem::canDiffer(const IndexExpr &lhs,
                                           const IndexExpr &rhs) {
  if (relaxation.isEmpty())
    return false;
  for (const IndexExpr &gap : {lhs - rhs, rhs - lhs}) {
    if (getUpperBound(gap).value_or(1) < 1)
      continue;
    if (variables.size() > kMaxSolvedVariables)
      return std::nullopt;
    presburger::IntegerPolyhedron solutions(
        presburger::PresburgerSpace::getSetSpace(variables.size()));
    for (const IndexExpr &expr : nonNegative)
      solutions.addInequality(getRow(expr));
    for (const IndexExpr &expr : zero)
      solutions.addEquality(getRow(expr));
    solutions.addInequality(getRow(gap - 1));
    if (hasIntegerSolution(solutions))
      return true;
  }
  return false;
}

std::optional<int64_t> raddle::getUpperBound(OpFoldResult value) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return constant;
  IndexSystem system;
  return system.getUpperBound(system.get(value));
}

//===----------------------------------------------------------------------===//
// From values to expressions
//===----------------------------------------------------------------------===//

bool IndexSystem::isShared(Value value) const {
  return !scope || !scope->isAncestor(value.getParentRegion()->getParentOp());
}

IndexSystem::Key IndexSystem::getKey(Value value, Side side) const {
  return {value, isShared(value) ? First : side};
}

IndexExpr IndexSystem::get(OpFoldResult valueOrConstant, Side side) {
  if (std::optional<int64_t> constant = getConstantIntValue(valueOrConstant))
    return *constant;
  auto value = cast<Value>(valueOrConstant);
  Key key = getKey(value, side);
  if (auto known = values.find(key); known != values.end())
    return known->second;

  Operation *op = value.getDefiningOp();
  std::optional<IndexExpr> expr;
  if (++numTranslated <= kMaxTranslatedValues && getWidth(value.getType()) > 1)
    expr = op ? translateOp(op, side)
              : translateCounter(cast<BlockArgument>(value), side);
  if (!expr) {
    expr = addVariable(isShared(value) ? Symbolic : Loose);
    if (isa_and_present<ShapedDimOpInterface>(op))
      assumeAtMost(0, *expr);
  }
  return values[key] = *expr;
}

IndexExpr IndexSystem::getTrip(Value inductionVar, Side side) {
  get(inductionVar, side);
  auto known = trips.find(getKey(inductionVar, side));
  return known != trips.end() ? known->second : addVariable();
}

std::optional<IndexExpr> IndexSystem::translateCounter(BlockArgument var,
                                                       Side side) {
  OpFoldResult lower, upper, step;
  unsigned axis = var.getArgNumber();
  if (scf::ForallOp forall = scf::getForallOpThreadIndexOwner(var)) {
    lower = forall.getMixedLowerBound()[axis];
    upper = forall.getMixedUpperBound()[axis];
    step = forall.getMixedStep()[axis];
  } else if (scf::ForOp loop = scf::getForInductionVarOwner(var);
             loop && axis == 0 && !loop.getUnsignedCmp()) {
    lower = loop.getLowerBound();
    upper = loop.getUpperBound();
    step = loop.getStep();
  } else {
    return std::nullopt;
  }

  IndexExpr first = get(lower, side), end = get(upper, side);
  IndexExpr stride = get(step, side);
  bool isStatic = (end - first).getConstant() && stride.getConstant();
  IndexExpr trip = addVariable(isStatic        ? Exact
                               : isShared(var) ? Symbolic
                                               : Loose);
  trips[getKey(var, side)] = trip;
  assumeAtMost(0, trip);
  assumeAtMost(1, stride);
  IndexExpr value = first + multiply(trip, stride);
  if (!stride.getConstant())
    assumeAtMost(first + trip, value);
  assumeAtMost(value, end - 1);
  if (std::optional<int64_t> most = getUpperBound(trip))
    assumeAtMost(trip, *most);
  return value;
}

/// Returns `expr`, unless it may overflow the type of the result of `op`.
std::optional<IndexExpr> IndexSystem::ifItFits(const IndexExpr &expr,
                                               Operation *op) {
  auto flags = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op);
  unsigned width = getWidth(op->getResult(0).getType());
  if ((flags && flags.hasNoSignedWrap()) ||
      (width >= 64 && !isa<arith::MulIOp, arith::ShLIOp>(op)))
    return expr;
  DynamicAPInt limit(llvm::maxIntN(std::min(width, 64U)));
  for (const IndexExpr &magnitude : {expr, IndexExpr(-1) - expr}) {
    auto most =
        relaxation.computeOptimum(Simplex::Direction::Up, getRow(magnitude));
    if (most.isBounded() ? presburger::floor(*most) > limit : width < 64)
      return std::nullopt;
  }
  return expr;
}

std::optional<IndexExpr> IndexSystem::translateOp(Operation *op, Side side) {
  if (!isa<arith::ArithDialect>(op->getDialect()) || op->getNumResults() != 1 ||
      !llvm::all_of(op->getOperandTypes(),
                    [](Type type) { return type.isIntOrIndex(); }))
    return std::nullopt;

  if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op))
    return ifItFits(get(op->getOperand(0), side), op);
  if (isa<arith::IndexCastUIOp, arith::ExtUIOp>(op)) {
    IndexExpr source = get(op->getOperand(0), side);
    if (isNonNegative(source))
      return ifItFits(source, op);
    unsigned width = getWidth(op->getOperand(0).getType());
    if (width < 63)
      return addBelow(int64_t{1} << width);
    return std::nullopt;
  }
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    IndexExpr yes = get(select.getTrueValue(), side);
    IndexExpr no = get(select.getFalseValue(), side);
    IndexExpr result = addVariable(isShared(select) ? Symbolic : Loose);
    if (auto a = getLowerBound(yes), b = getLowerBound(no); a && b)
      assumeAtMost(std::min(*a, *b), result);
    if (auto a = getUpperBound(yes), b = getUpperBound(no); a && b)
      assumeAtMost(result, std::max(*a, *b));
    return result;
  }
  return op->getNumOperands() == 2 ? translateBinary(op, side) : std::nullopt;
}

std::optional<IndexExpr> IndexSystem::translateBinary(Operation *op,
                                                      Side side) {
  using namespace arith;
  IndexExpr lhs = get(op->getOperand(0), side);
  IndexExpr rhs = get(op->getOperand(1), side);
  if (isa<AddIOp>(op))
    return ifItFits(lhs + rhs, op);
  if (isa<SubIOp>(op))
    return ifItFits(lhs - rhs, op);
  if (isa<MulIOp>(op))
    return ifItFits(multiply(lhs, rhs), op);

  // Signed and unsigned ops agree on what is not negative.
  bool natural = isNonNegative(lhs);
  int64_t constant = rhs.getConstant().value_or(-1);
  if (constant >= 0 && constant < 63) {
    if (isa<ShLIOp>(op))
      return ifItFits(lhs * (int64_t{1} << constant), op);
    if (isa<ShRSIOp>(op) || (natural && isa<ShRUIOp>(op)))
      return floorDiv(lhs, int64_t{1} << constant);
  }
  if (constant > 0 && constant < INT64_MAX) {
    if (isa<FloorDivSIOp>(op) || (natural && isa<DivSIOp, DivUIOp>(op)))
      return floorDiv(lhs, constant);
    if (isa<CeilDivSIOp>(op) || (natural && isa<CeilDivUIOp>(op)))
      return floorDiv(lhs + (constant - 1), constant);
    if ((natural && isa<RemSIOp, RemUIOp>(op)) ||
        (isa<RemUIOp>(op) && llvm::isPowerOf2_64(constant)))
      return mod(lhs, constant);
    if (isa<AndIOp>(op) && llvm::isMask_64(constant))
      return mod(lhs, constant + 1);
  }

  bool naturals = natural && isNonNegative(rhs);
  auto constrain = [&](const IndexExpr &result) {
    if (isa<MinSIOp>(op) || (naturals && isa<MinUIOp>(op))) {
      assumeAtMost(result, lhs);
      assumeAtMost(result, rhs);
      if (auto a = getLowerBound(lhs), b = getLowerBound(rhs); a && b)
        assumeAtMost(std::min(*a, *b), result);
    } else if (isa<MaxSIOp>(op) || (naturals && isa<MaxUIOp>(op))) {
      assumeAtMost(lhs, result);
      assumeAtMost(rhs, result);
      if (auto a = getUpperBound(lhs), b = getUpperBound(rhs); a && b)
        assumeAtMost(result, std::max(*a, *b));
    } else if (isa<RemUIOp>(op) ? isNonNegative(rhs)
                                : naturals && isa<RemSIOp>(op)) {
      assumeAtMost(0, result);
      assumeAtMost(result, rhs - 1);
    } else if (isa<AndIOp, MinUIOp>(op) && (natural || isNonNegative(rhs))) {
      assumeAtMost(0, result);
      assumeAtMost(result, natural && constant < 0 ? lhs : rhs);
    } else if (naturals &&
               isa<DivSIOp, DivUIOp, FloorDivSIOp, CeilDivSIOp, CeilDivUIOp>(
                   op)) {
      assumeAtMost(0, result);
      assumeAtMost(result, lhs);
    }
  };
  // Only among 64-bit ops do equal operands mean equal results.
  if (getWidth(op->getResult(0).getType()) == 64)
    return apply(op->getName().getStringRef(), lhs, rhs, Loose, constrain);
  IndexExpr result = addVariable(isShared(op->getResult(0)) ? Symbolic : Loose);
  constrain(result);
  return result;
}
