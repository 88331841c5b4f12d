//===- Workarounds.cpp - Where LLVM would get a kernel wrong --------------===//

#include "pipeline/Target/Workarounds.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/CodeGen/AtomicExpand.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;
using namespace raddle;

void target::markConvergent(Function &function) {
  for (Instruction &instruction : instructions(function))
    if (auto *call = dyn_cast<CallInst>(&instruction))
      if (const auto *text = dyn_cast<InlineAsm>(call->getCalledOperand());
          text && text->getAsmString().contains(".aligned"))
        call->setConvergent();
}

/// LLVM's vectorizer fills out a run of loads with elements that nobody asked
/// for, and masks them; the back end then loads them all. They may lie past the
/// end of a buffer, or be another thread's, so this takes such loads apart.
static Value *splitMaskedLoad(IntrinsicInst &load, IRBuilder<> &builder) {
  if (load.getIntrinsicID() != Intrinsic::masked_load)
    return nullptr;
  auto *mask = dyn_cast<Constant>(load.getArgOperand(1));
  if (!mask)
    return nullptr;
  auto *type = cast<FixedVectorType>(load.getType());
  Type *element = type->getElementType();
  uint64_t bytes = load.getDataLayout().getTypeAllocSize(element);
  Value *result = load.getArgOperand(2);
  for (unsigned lane = 0; lane < type->getNumElements(); ++lane) {
    if (!mask->getAggregateElement(lane)->isOneValue())
      continue;
    Value *value = builder.CreateAlignedLoad(
        element,
        builder.CreateConstGEP1_64(element, load.getArgOperand(0), lane),
        commonAlignment(load.getParamAlign(0).valueOrOne(), lane * bytes));
    result = builder.CreateInsertElement(result, value, lane);
  }
  return result;
}

/// The optimizer may read integers as a vector of bits, and cut it after the
/// last bit in use. The back end then takes the rest of that byte to be zero.
static Value *loadWholeBytes(LoadInst &load, IRBuilder<> &builder) {
  auto *type = dyn_cast<FixedVectorType>(load.getType());
  if (!type || !type->isIntOrIntVectorTy(1) || type->getNumElements() % 8 == 0)
    return nullptr;
  unsigned lanes = type->getNumElements();
  auto *whole = FixedVectorType::get(type->getElementType(), alignTo(lanes, 8));
  return builder.CreateShuffleVector(
      builder.CreateAlignedLoad(whole, load.getPointerOperand(),
                                load.getAlign()),
      createSequentialMask(0, lanes, 0));
}

/// The back end inverts a float that becomes a bit, and loses the sign of a bit
/// that becomes a bf16.
static Value *convertBit(CastInst &cast, IRBuilder<> &builder) {
  Value *input = cast.getOperand(0);
  Type *type = cast.getType();
  if (isa<SIToFPInst>(cast) && input->getType()->isIntOrIntVectorTy(1))
    return builder.CreateSelect(input, ConstantFP::get(type, -1),
                                ConstantFP::getZero(type));
  if (isa<FPToSIInst, FPToUIInst>(cast) && type->isIntOrIntVectorTy(1))
    return builder.CreateTrunc(
        builder.CreateFPToSI(input, type->getWithNewBitWidth(32)), type);
  return nullptr;
}

/// An atomic that the hardware lacks becomes a compare-and-swap loop, whose
/// first load LLVM leaves plain. In PTX that is a race, so this marks it.
static void expandAtomics(Function &function, TargetMachine &machine,
                          FunctionAnalysisManager &analyses) {
  if (llvm::none_of(instructions(function), IsaPred<AtomicRMWInst>))
    return;
  auto loads = make_filter_range(make_pointer_range(instructions(function)),
                                 IsaPred<LoadInst>);
  DenseSet<Instruction *> original(from_range, loads);
  analyses.invalidate(function,
                      AtomicExpandPass(machine).run(function, analyses));
  for (Instruction &instruction : instructions(function))
    if (isa<LoadInst>(instruction) && !original.contains(&instruction))
      cast<LoadInst>(instruction).setVolatile(true);
}

void target::mendOptimized(Function &function, TargetMachine &machine,
                           FunctionAnalysisManager &analyses) {
  for (Instruction &instruction :
       make_early_inc_range(instructions(function))) {
    IRBuilder<> builder(&instruction);
    Value *mended =
        TypeSwitch<Instruction *, Value *>(&instruction)
            .Case([&](IntrinsicInst *call) {
              return splitMaskedLoad(*call, builder);
            })
            .Case(
                [&](LoadInst *load) { return loadWholeBytes(*load, builder); })
            .Case([&](CastInst *cast) { return convertBit(*cast, builder); })
            .Default(nullptr);
    if (!mended)
      continue;
    instruction.replaceAllUsesWith(mended);
    instruction.eraseFromParent();
  }
  expandAtomics(function, machine, analyses);
  // This keeps the back end from running the vectorizer again.
  function.addFnAttr(Attribute::NoImplicitFloat);
}
