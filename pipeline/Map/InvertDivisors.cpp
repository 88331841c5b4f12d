//===- InvertDivisors.cpp - Multiply where a kernel would divide ----------===//
//
// A GPU has no integer division: it takes some twenty instructions for 32 bits,
// and a subroutine for 64. If the host knows the divisor, it computes an
// inverse once, and a thread needs four:
//
//   host:    m = (2^N - 1) / d
//   thread:  q = high half of x * m;  if (x - q * d >= d) q += 1
//
// As m >= 2^N / d - 1, the first q falls short of x / d by less than x / 2^N
// before rounding, and so by at most one.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Map/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_INVERTDIVISORSPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

/// Each takes two of the kernel's parameters.
static constexpr size_t kMaxDivisors = 32;

namespace {
class Inverter {
public:
  explicit Inverter(scf::ForallOp grid) : grid(grid), host(grid) {}

  void rewrite(Operation *division);

private:
  bool isKnownToHost(Value value, int &budget);
  Value computeOnHost(Value value);

  scf::ForallOp grid;
  IndexBuilder host;
  IRMapping copies;
  /// For a value of the host: itself as an integer, and its inverse.
  DenseMap<Value, std::pair<Value, Value>> inverses;
};
} // namespace

bool Inverter::isKnownToHost(Value value, int &budget) {
  if (!grid.getRegion().isAncestor(value.getParentRegion()))
    return true;
  Operation *op = value.getDefiningOp();
  return op && budget-- > 0 && value.getType().isIntOrIndex() &&
         isa<arith::ArithDialect>(op->getDialect()) && isPure(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return isKnownToHost(operand, budget);
         });
}

Value Inverter::computeOnHost(Value value) {
  if (grid.getRegion().isAncestor(value.getParentRegion()) &&
      !copies.contains(value)) {
    for (Value operand : value.getDefiningOp()->getOperands())
      computeOnHost(operand);
    host.clone(*value.getDefiningOp(), copies);
  }
  return copies.lookupOrDefault(value);
}

/// Returns true if the back end will fold `value` to a constant.
static bool isConstant(Value value, int depth = 0) {
  Operation *op = value.getDefiningOp();
  return op && isa<arith::ArithDialect>(op->getDialect()) && depth < 4 &&
         llvm::all_of(
             op->getOperands(),
             [&](Value operand) { return isConstant(operand, depth + 1); });
}

static Value convert(IndexBuilder &b, Value value, Type type) {
  return value.getType() == type
             ? value
             : arith::IndexCastUIOp::create(b, type, value).getResult();
}

void Inverter::rewrite(Operation *division) {
  Value divisor = division->getOperand(1);
  Type type = divisor.getType();
  Type bits = type.isIndex() ? host.getI64Type() : type;
  int budget = 32;
  if ((!bits.isInteger(32) && !bits.isInteger(64)) || isConstant(divisor) ||
      !isKnownToHost(divisor, budget) ||
      (inverses.size() == kMaxDivisors &&
       !inverses.contains(copies.lookupOrDefault(divisor))))
    return;

  Value known = computeOnHost(divisor);
  auto &[d, inverse] = inverses[known];
  if (!d) {
    // Zero divides only in code that does not run.
    d = arith::MaxUIOp::create(host, convert(host, known, bits),
                               arith::ConstantIntOp::create(host, bits, 1));
    inverse = arith::DivUIOp::create(
        host, arith::ConstantIntOp::create(host, bits, -1), d);
  }

  IndexBuilder b(division);
  Value x = convert(b, division->getOperand(0), bits);
  Value guess = arith::MulUIExtendedOp::create(b, x, inverse).getHigh();
  Value rest = arith::SubIOp::create(b, x, arith::MulIOp::create(b, guess, d));
  Value result;
  if (isa<arith::RemUIOp>(division)) {
    // The difference wraps around unless the guess fell short.
    result = arith::MinUIOp::create(b, rest, arith::SubIOp::create(b, rest, d));
  } else {
    Value isShort =
        arith::CmpIOp::create(b, arith::CmpIPredicate::uge, rest, d);
    result = arith::AddIOp::create(b, guess,
                                   arith::ExtUIOp::create(b, bits, isShort));
  }
  division->getResult(0).replaceAllUsesWith(convert(b, result, type));
  division->erase();
}

namespace {
struct InvertDivisorsPass
    : raddle::impl::InvertDivisorsPassBase<InvertDivisorsPass> {
  void runOnOperation() override {
    for (scf::ForallOp grid : getChildForalls(getOperation())) {
      Inverter inverter(grid);
      grid.walk([&](Operation *op) {
        if (isa<arith::DivUIOp, arith::RemUIOp>(op))
          inverter.rewrite(op);
      });
    }
  }
};
} // namespace
