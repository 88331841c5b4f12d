//===- ExpandArithmetic.cpp - Arithmetic that LLVM lacks ------------------===//
//
// Guarantees: each arith and math op that is left maps to LLVM instructions or
//             intrinsics that both back ends compute to IEEE accuracy, and none
//             traps on the host.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Target/Passes.h"
#include "pipeline/Target/Support.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::target;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

namespace raddle {
#define GEN_PASS_DEF_EXPANDARITHMETICPASS
#include "pipeline/Target/Passes.h.inc"
} // namespace raddle

namespace {
/// Expands one op.
class Expander : ImplicitLocOpBuilder {
public:
  Expander(Operation *op, Operation *scope, SymbolTableCollection &symbols)
      : ImplicitLocOpBuilder(op->getLoc(), op), op(op), scope(scope),
        symbols(symbols), onHost(!isa<gpu::GPUModuleOp>(scope)) {}

  void run();

private:
  SmallVector<Value, 2> expand();
  Value mapElements(function_ref<Value(ValueRange)> scalar);
  Value call(StringRef name, ValueRange operands);
  Value callLibrary(StringRef name);
  Value raiseFloat(Value base, Value exponent);
  Value raiseBySquaring(Value base, int64_t exponent);
  Value raiseInteger(Value base, Value exponent);
  Value truncate(Value wide, arith::RoundingMode mode);
  Value convertToBfloat(Value x, bool isSigned);
  Value convertByte(Value x, bool isSigned);
  SmallVector<Value, 2> multiplyWide(bool isSigned);
  Value classify(llvm::FPClassTest classes);
  void guardDivision(bool isSigned);

  Value integer(Type type, int64_t value) {
    return arith::ConstantOp::create(*this, getIntegerAttr(type, value));
  }
  Value resize(Value value, Type type) {
    return convertScalarToDtype(*this, getLoc(), value, type,
                                /*isUnsignedCast=*/false);
  }
  template <typename Op, typename... Arguments>
  Value make(Arguments... arguments) {
    return Op::create(*this, arguments...);
  }

  Operation *op;
  Operation *scope;
  SymbolTableCollection &symbols;
  bool onHost;
};

struct ExpandArithmetic
    : raddle::impl::ExpandArithmeticPassBase<ExpandArithmetic> {
  void runOnOperation() override;
};
} // namespace

/// The significant bits of an f32.
static constexpr unsigned kFloatPrecision = 24;

static unsigned getWidth(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

/// Builds the op's first result from `scalar` of its operands' elements.
Value Expander::mapElements(function_ref<Value(ValueRange)> scalar) {
  auto type = dyn_cast<VectorType>(op->getResult(0).getType());
  if (!type)
    return scalar(op->getOperands());
  SmallVector<ValueRange> operands;
  for (Value operand : op->getOperands())
    operands.push_back(
        vector::ToElementsOp::create(*this, operand).getResults());
  SmallVector<Value> elements;
  for (int64_t index = 0; index < type.getNumElements(); ++index)
    elements.push_back(scalar(llvm::map_to_vector(
        operands, [&](ValueRange operand) { return operand[index]; })));
  return vector::FromElementsOp::create(*this, type, elements);
}

/// Calls the function of libm or libdevice that `name` is the f64 form of.
Value Expander::call(StringRef name, ValueRange operands) {
  Type type = operands.front().getType();
  Type wide = type.isF64() ? type : getF32Type();
  SmallVector<Value> arguments =
      llvm::map_to_vector(operands, [&](Value operand) {
        return isa<FloatType>(operand.getType()) ? resize(operand, wide)
                                                 : operand;
      });

  auto flags = dyn_cast<arith::ArithFastMathInterface>(op);
  bool mayApproximate =
      !onHost && wide.isF32() && flags &&
      bitEnumContainsAll(flags.getFastMathFlagsAttr().getValue(),
                         arith::FastMathFlags::afn);
  if (mayApproximate && name == "exp")
    arguments.front() = make<arith::MulFOp>(
        arguments.front(),
        make<arith::ConstantOp>(getF32FloatAttr(llvm::numbers::log2ef)));
  // One instruction, as it flushes subnormal results.
  if (mayApproximate && (name == "exp" || name == "exp2"))
    return resize(
        LLVM::CallIntrinsicOp::create(
            *this, wide, getStringAttr("llvm.nvvm.ex2.approx.ftz"), arguments)
            .getResult(0),
        type);

  std::string symbol = onHost ? kImportPrefix.str() : "__nv_";
  if (mayApproximate &&
      llvm::is_contained<std::initializer_list<StringRef>>(
          {"cos", "log", "log10", "log2", "sin", "tan"}, name))
    symbol += "fast_";
  symbol += name;
  if (wide.isF32())
    symbol += "f";

  LLVM::LLVMFuncOp callee = *LLVM::lookupOrCreateFn(
      *this, scope, symbol, llvm::to_vector(ValueRange(arguments).getTypes()),
      wide, /*isVarArg=*/false, /*isReserved=*/false, &symbols);
  return resize(LLVM::CallOp::create(*this, callee, arguments).getResult(),
                type);
}

Value Expander::callLibrary(StringRef name) {
  return mapElements([&](ValueRange operands) { return call(name, operands); });
}

/// `exponent` is positive.
Value Expander::raiseBySquaring(Value base, int64_t exponent) {
  if (exponent == 1)
    return base;
  Value half = raiseBySquaring(base, exponent / 2);
  Value power = make<arith::MulFOp>(half, half);
  return exponent % 2 ? make<arith::MulFOp>(power, base) : power;
}

Value Expander::raiseFloat(Value base, Value exponent) {
  Type type = base.getType();
  APInt known;
  if (matchPattern(op->getOperand(1), m_ConstantInt(&known)) &&
      known.isStrictlyPositive() && known.ule(4))
    return resize(
        raiseBySquaring(type.isF64() ? base : resize(base, getF32Type()),
                        known.getZExtValue()),
        type);

  // An exponent beyond 2^53 loses its last bit in f64, so the sign is set
  // apart.
  Type integerType = exponent.getType();
  Value magnitude = resize(
      call("pow", {resize(make<math::AbsFOp>(base), getF64Type()),
                   resize(resize(exponent, getI64Type()), getF64Type())}),
      type);
  Value odd = make<arith::CmpIOp>(
      CmpIPredicate::ne, make<arith::AndIOp>(exponent, integer(integerType, 1)),
      integer(integerType, 0));
  return make<arith::SelectOp>(odd, make<math::CopySignOp>(magnitude, base),
                               magnitude);
}

Value Expander::raiseInteger(Value base, Value exponent) {
  Type type = base.getType();
  Value zero = integer(type, 0), one = integer(type, 1);
  auto loop = scf::WhileOp::create(
      *this, TypeRange{type, type, type}, ValueRange{one, base, exponent},
      [&](OpBuilder &, Location, ValueRange state) {
        scf::ConditionOp::create(
            *this, make<arith::CmpIOp>(CmpIPredicate::ne, state[2], zero),
            state);
      },
      [&](OpBuilder &, Location, ValueRange state) {
        Value power = state[0], square = state[1], bits = state[2];
        Value odd = make<arith::CmpIOp>(CmpIPredicate::ne,
                                        make<arith::AndIOp>(bits, one), zero);
        scf::YieldOp::create(
            *this,
            ValueRange{
                make<arith::SelectOp>(odd, make<arith::MulIOp>(power, square),
                                      power),
                make<arith::MulIOp>(square, square),
                getWidth(type) == 1 ? zero : make<arith::ShRUIOp>(bits, one)});
      });
  // With a negative exponent only 1 and -1 survive, and the loop gets those
  // right.
  Value vanishes = make<arith::AndIOp>(
      make<arith::CmpIOp>(CmpIPredicate::slt, exponent, zero),
      make<arith::CmpIOp>(CmpIPredicate::ne, make<math::AbsIOp>(base), one));
  return make<arith::SelectOp>(vanishes, zero, loop.getResult(0));
}

/// Rounds to nearest, and then picks between that value's neighbours.
Value Expander::truncate(Value wide, arith::RoundingMode mode) {
  Type type = getElementTypeOrSelf(op->getResult(0));
  Value nearest = make<arith::TruncFOp>(type, wide);
  if (mode == arith::RoundingMode::to_nearest_even)
    return nearest;

  Type bitsType = getIntegerType(getWidth(type));
  Value wanted = make<math::AbsFOp>(wide);
  auto magnitude = [&](Value narrow) {
    return make<math::AbsFOp>(resize(narrow, wide.getType()));
  };
  auto stepIf = [&](CmpFPredicate predicate, int64_t step) {
    Value neighbour = make<arith::BitcastOp>(
        type, make<arith::AddIOp>(make<arith::BitcastOp>(bitsType, nearest),
                                  integer(bitsType, step)));
    return make<arith::SelectOp>(
        make<arith::CmpFOp>(predicate, magnitude(nearest), wanted), neighbour,
        nearest);
  };
  Value inner = stepIf(CmpFPredicate::OGT, -1);
  if (mode == arith::RoundingMode::toward_zero)
    return inner;

  Value outer = stepIf(CmpFPredicate::OLT, 1);
  if (mode == arith::RoundingMode::to_nearest_away) {
    Value tie = make<arith::CmpFOp>(
        CmpFPredicate::OEQ, make<arith::SubFOp>(wanted, magnitude(inner)),
        make<arith::SubFOp>(magnitude(outer), wanted));
    return make<arith::SelectOp>(tie, outer, nearest);
  }
  Value outwards = make<arith::CmpFOp>(
      mode == arith::RoundingMode::upward ? CmpFPredicate::OGT
                                          : CmpFPredicate::OLT,
      wide, make<arith::ConstantOp>(getZeroAttr(wide.getType())));
  return make<arith::SelectOp>(outwards, outer, inner);
}

/// LLVM goes by way of f32, and so rounds twice. Here the bits that f32 would
/// drop are first gathered into the last one that it keeps.
Value Expander::convertToBfloat(Value x, bool isSigned) {
  Type type = x.getType();
  Value one = integer(type, 1);
  Value zeros =
      make<math::CountLeadingZerosOp>(isSigned ? make<math::AbsIOp>(x) : x);
  Value excess = make<arith::MaxSIOp>(
      make<arith::SubIOp>(integer(type, getWidth(type) - kFloatPrecision),
                          zeros),
      integer(type, 0));
  Value unit = make<arith::ShLIOp>(one, excess);
  Value dropped = make<arith::AndIOp>(x, make<arith::SubIOp>(unit, one));
  Value kept = make<arith::XOrIOp>(x, dropped);
  Value odd =
      make<arith::SelectOp>(make<arith::CmpIOp>(CmpIPredicate::eq, kept, x), x,
                            make<arith::OrIOp>(kept, unit));
  return resize(isSigned ? make<arith::SIToFPOp>(getF32Type(), odd)
                         : make<arith::UIToFPOp>(getF32Type(), odd),
                getBF16Type());
}

/// A GPU converts no more than 16 integers in a cycle, which is about as fast
/// as bytes come from memory. It is several times faster to put a byte at the
/// end of a float whose last bit is worth 1, and to subtract what was there
/// before.
Value Expander::convertByte(Value x, bool isSigned) {
  Type type = getElementTypeOrSelf(op->getResult(0));
  FloatType carrier = type.isF16() ? getF16Type() : getF32Type();
  Type word = getIntegerType(carrier.getWidth());
  // Flipping the sign bit adds 128.
  Value base = integer(word, (type.isF16() ? 0x6400 : 0x4B000000) |
                                 (isSigned ? 0x80 : 0));
  Value filled = make<arith::XOrIOp>(make<arith::ExtUIOp>(word, x), base);
  Value sum = make<arith::BitcastOp>(carrier, filled);
  return resize(make<arith::SubFOp>(sum, make<arith::BitcastOp>(carrier, base)),
                type);
}

/// Upstream multiplies in 128 bits. LLVM's loop passes may then move a division
/// of a factor into that type too, and the GPU has no library to call for it.
SmallVector<Value, 2> Expander::multiplyWide(bool isSigned) {
  Type type = getElementTypeOrSelf(op->getResult(0));
  if (onHost || getWidth(type) != 64)
    return {};
  Value high = mapElements([&](ValueRange x) {
    auto call = LLVM::CallIntrinsicOp::create(
        *this, getI64Type(),
        getStringAttr(isSigned ? "llvm.nvvm.mulhi.ll" : "llvm.nvvm.mulhi.ull"),
        {resize(x[0], getI64Type()), resize(x[1], getI64Type())});
    return resize(call.getResult(0), type);
  });
  return {make<arith::MulIOp>(op->getOperand(0), op->getOperand(1)), high};
}

Value Expander::classify(llvm::FPClassTest classes) {
  return mapElements([&](ValueRange operands) {
    return make<LLVM::IsFPClass>(getI1Type(), operands[0], uint32_t(classes));
  });
}

/// The processor traps on a zero divisor, and on the least integer over -1.
void Expander::guardDivision(bool isSigned) {
  Value dividend = op->getOperand(0), divisor = op->getOperand(1);
  Type type = divisor.getType();
  APInt known;
  if (matchPattern(divisor, m_ConstantInt(&known)) &&
      known.isStrictlyPositive())
    return;
  cf::AssertOp::create(
      *this, make<arith::CmpIOp>(CmpIPredicate::ne, divisor, integer(type, 0)),
      "integer division by zero");
  if (!isSigned)
    return;
  Value least =
      integer(type, APInt::getSignedMinValue(getWidth(type)).getSExtValue());
  Value overflows = make<arith::AndIOp>(
      make<arith::CmpIOp>(CmpIPredicate::eq, dividend, least),
      make<arith::CmpIOp>(CmpIPredicate::eq, divisor, integer(type, -1)));
  op->setOperand(1,
                 make<arith::SelectOp>(overflows, integer(type, 1), divisor));
}

/// Returns the op's replacements, or none if it stays.
SmallVector<Value, 2> Expander::expand() {
  using Values = SmallVector<Value, 2>;
  return llvm::TypeSwitch<Operation *, Values>(op)
      .Case<math::AcosOp, math::AcoshOp, math::AsinOp, math::AsinhOp,
            math::AtanOp, math::Atan2Op, math::AtanhOp, math::CbrtOp,
            math::CosOp, math::CoshOp, math::ErfOp, math::ErfcOp, math::ExpOp,
            math::Exp2Op, math::ExpM1Op, math::LogOp, math::Log10Op,
            math::Log1pOp, math::Log2Op, math::RoundOp, math::SinOp,
            math::SinhOp, math::TanOp, math::TanhOp>([&](auto) {
        return Values{callLibrary(op->getName().stripDialect())};
      })
      .Case([&](math::RsqrtOp) {
        return onHost ? Values() : Values{callLibrary("rsqrt")};
      })
      .Case([&](math::SincosOp) {
        return Values{callLibrary("sin"), callLibrary("cos")};
      })
      .Case([&](arith::RemFOp) { return Values{callLibrary("fmod")}; })
      .Case([&](math::PowFOp power) {
        APFloat known(0.0);
        if (matchPattern(power.getRhs(), m_ConstantFloat(&known)) &&
            known.isExactlyValue(2))
          return Values{raiseBySquaring(power.getLhs(), 2)};
        return Values{callLibrary("pow")};
      })
      .Case([&](math::FPowIOp) {
        return Values{
            mapElements([&](ValueRange x) { return raiseFloat(x[0], x[1]); })};
      })
      .Case([&](math::IPowIOp) {
        return Values{mapElements(
            [&](ValueRange x) { return raiseInteger(x[0], x[1]); })};
      })
      .Case([&](math::ClampFOp clamp) {
        return Values{make<arith::MaximumFOp>(
            make<arith::MinimumFOp>(clamp.getValue(), clamp.getMax()),
            clamp.getMin())};
      })
      .Case<arith::SIToFPOp, arith::UIToFPOp>([&](auto cast) {
        if (!onHost && getElementTypeOrSelf(cast.getIn()).isInteger(8) &&
            !getElementTypeOrSelf(cast.getOut()).isF64())
          return Values{mapElements([&](ValueRange x) {
            return convertByte(x[0], isa<arith::SIToFPOp>(op));
          })};
        if (!getElementTypeOrSelf(cast.getOut()).isBF16() ||
            getWidth(getElementTypeOrSelf(cast.getIn())) <= kFloatPrecision)
          return Values();
        return Values{mapElements([&](ValueRange x) {
          return convertToBfloat(x[0], isa<arith::SIToFPOp>(op));
        })};
      })
      .Case([&](math::IsInfOp) { return Values{classify(llvm::fcInf)}; })
      .Case([&](math::IsNormalOp) { return Values{classify(llvm::fcNormal)}; })
      .Case([&](arith::AddUIExtendedOp add) {
        // Upstream's lowering fails on index.
        Value sum = make<arith::AddIOp>(add.getLhs(), add.getRhs());
        return Values{
            sum, make<arith::CmpIOp>(CmpIPredicate::ult, sum, add.getLhs())};
      })
      .Case<arith::MulSIExtendedOp, arith::MulUIExtendedOp>(
          [&](auto) { return multiplyWide(isa<arith::MulSIExtendedOp>(op)); })
      .Case([&](arith::TruncFOp truncation) {
        std::optional<arith::RoundingMode> mode = truncation.getRoundingmode();
        if (!mode)
          return Values();
        return Values{
            mapElements([&](ValueRange x) { return truncate(x[0], *mode); })};
      })
      .Default(Values());
}

void Expander::run() {
  if (onHost) {
    if (isa<arith::DivSIOp, arith::RemSIOp, arith::CeilDivSIOp,
            arith::FloorDivSIOp>(op))
      return guardDivision(/*isSigned=*/true);
    if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op))
      return guardDivision(/*isSigned=*/false);
  }
  SmallVector<Value, 2> replacements = expand();
  if (replacements.empty())
    return;
  op->replaceAllUsesWith(replacements);
  op->erase();
}

void ExpandArithmetic::runOnOperation() {
  ModuleOp module = getOperation();
  SymbolTableCollection symbols;
  SmallVector<Operation *> divisions;
  for (Operation &top : llvm::make_early_inc_range(*module.getBody())) {
    Operation *scope = isa<gpu::GPUModuleOp>(top) ? &top : module;
    top.walk([&](Operation *op) {
      if (isa<arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp>(op))
        divisions.push_back(op);
      Expander(op, scope, symbols).run();
    });
  }
  RewritePatternSet patterns(&getContext());
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  applyOnce(divisions, std::move(patterns));
}
