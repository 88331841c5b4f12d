//===- Description.cpp - The data of an artifact --------------------------===//
//
// Each record here mirrors a struct of runtime/Abi.h, field by field.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Target/Description.h"

#include "dialects/GpuTarget.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Target/Backend.h"
#include "pipeline/Target/Support.h"
#include "runtime/Abi.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::target;
using llvm::Constant;

std::optional<RaddleElementType> target::getRuntimeElement(Type element) {
  if (element.isF16() || element.isBF16())
    return element.isF16() ? RADDLE_F16 : RADDLE_BF16;
  if (element.isF32() || element.isF64())
    return element.isF32() ? RADDLE_F32 : RADDLE_F64;
  if (element.isInteger(1))
    return RADDLE_I1;
  bool isUnsigned = element.isUnsignedInteger();
  if (element.isInteger(8))
    return isUnsigned ? RADDLE_U8 : RADDLE_I8;
  if (element.isInteger(16))
    return isUnsigned ? RADDLE_U16 : RADDLE_I16;
  if (element.isInteger(32))
    return isUnsigned ? RADDLE_U32 : RADDLE_I32;
  if (element.isInteger(64) || element.isIndex())
    return isUnsigned ? RADDLE_U64 : RADDLE_I64;
  return std::nullopt;
}

namespace {
class Writer {
public:
  Writer(llvm::Module &data, ConstantData &constantData)
      : data(data), constantData(constantData), builder(data.getContext()) {}

  LogicalResult write(ArrayRef<Variant> variants,
                      ArrayRef<std::string> imports);

private:
  void writeNote();
  Constant *writeImport(StringRef symbol);
  Constant *writeType(Type type, bool writable);
  Constant *writeEntry(DictionaryAttr entry);
  FailureOr<Constant *> writeVariant(const Variant &variant);

  /// Returns the address of a copy of `value`.
  llvm::GlobalVariable *place(Constant *value) {
    return new llvm::GlobalVariable(data, value->getType(), /*isConstant=*/true,
                                    llvm::GlobalValue::PrivateLinkage, value);
  }
  Constant *fields(ArrayRef<Constant *> values) {
    return llvm::ConstantStruct::getAnon(data.getContext(), values);
  }
  llvm::GlobalVariable *record(ArrayRef<Constant *> values) {
    return place(fields(values));
  }
  Constant *word(uint64_t value) { return builder.getInt64(value); }
  Constant *pointers(ArrayRef<Constant *> items) {
    return place(llvm::ConstantArray::get(
        llvm::ArrayType::get(builder.getPtrTy(), items.size()), items));
  }
  Constant *list(ArrayRef<Constant *> items) {
    return fields({word(items.size()), pointers(items)});
  }
  Constant *string(StringRef text) {
    return place(llvm::ConstantDataArray::getString(data.getContext(), text));
  }
  Constant *bytes(StringRef contents) {
    llvm::GlobalVariable *global = place(llvm::ConstantDataArray::getString(
        data.getContext(), contents, /*AddNull=*/false));
    global->setAlignment(llvm::Align(abi::kAlignment));
    return fields({word(contents.size()), global});
  }

  llvm::Module &data;
  ConstantData &constantData;
  llvm::IRBuilder<> builder;
};
} // namespace

/// The length and the checksum are filled in after linking.
void Writer::writeNote() {
  abi::Note note;
  llvm::GlobalVariable *global = place(llvm::ConstantDataArray::getString(
      data.getContext(), {reinterpret_cast<char *>(&note), sizeof(note)},
      /*AddNull=*/false));
  global->setSection(kNoteSection);
  global->setAlignment(llvm::Align(4));
}

/// Defines `symbol` as a jump, which passes on any arguments as they are.
Constant *Writer::writeImport(StringRef symbol) {
  StringRef name = symbol;
  name.consume_front(kImportPrefix);
  llvm::PointerType *pointer = builder.getPtrTy();
  llvm::GlobalVariable *import =
      record({string(name), llvm::ConstantPointerNull::get(pointer)});
  import->setConstant(false);

  auto *type = llvm::FunctionType::get(builder.getVoidTy(), /*isVarArg=*/true);
  auto *thunk = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage,
                                       symbol, data);
  thunk->addFnAttr("thunk");
  builder.SetInsertPoint(
      llvm::BasicBlock::Create(data.getContext(), "", thunk));
  llvm::Value *address = builder.CreateLoad(
      pointer, builder.CreateStructGEP(import->getValueType(), import, 1));
  builder.CreateCall(type, address)
      ->setTailCallKind(llvm::CallInst::TCK_MustTail);
  builder.CreateRetVoid();
  return import;
}

Constant *Writer::writeType(Type type, bool writable) {
  auto memref = dyn_cast<MemRefType>(type);
  SmallVector<uint64_t> shape;
  if (memref)
    for (int64_t extent : memref.getShape())
      shape.push_back(ShapedType::isDynamic(extent) ? RADDLE_DYNAMIC : extent);
  return record(
      {builder.getInt32(*getRuntimeElement(getElementTypeOrSelf(type))),
       builder.getInt32(memref ? memref.getRank() : RADDLE_SCALAR),
       place(llvm::ConstantDataArray::get(data.getContext(), shape)),
       builder.getInt32(writable)});
}

Constant *Writer::writeEntry(DictionaryAttr entry) {
  auto type = cast<FunctionType>(entry.getAs<TypeAttr>("type").getValue());
  auto writable = entry.getAs<DenseBoolArrayAttr>("writable");
  SmallVector<Constant *> arguments, results;
  for (auto [index, argument] : llvm::enumerate(type.getInputs()))
    arguments.push_back(writeType(argument, writable && writable[index]));
  for (Type result : type.getResults())
    results.push_back(writeType(result, /*writable=*/false));
  return record({string(entry.getAs<StringAttr>("name")), list(arguments),
                 list(results)});
}

FailureOr<Constant *> Writer::writeVariant(const Variant &variant) {
  ModuleOp module = variant.module;
  SmallVector<Constant *> modules, kernels, sites, constants, externals;
  for (const KernelGroup &group : variant.groups) {
    for (LLVM::LLVMFuncOp kernel : group.kernels)
      kernels.push_back(record({string(kernel.getName()), word(modules.size()),
                                word(kernel.getNumArguments()),
                                word(kernel->hasAttr(kChecksAttrName))}));
    modules.push_back(record({bytes(group.cubin.bytes), string(group.ptx)}));
  }
  for (StringRef site : module->getAttrOfType<ArrayAttr>(kSitesAttrName)
                            .getAsValueRange<StringAttr>())
    sites.push_back(string(site));
  for (auto contents : module->getAttrOfType<ArrayAttr>(kConstantsAttrName)
                           .getAsRange<ElementsAttr>()) {
    FailureOr<abi::Constant> constant =
        constantData.add(contents, module.getLoc());
    if (failed(constant))
      return failure();
    constants.push_back(record({word(constant->size), word(constant->offset)}));
  }
  for (auto function : module->getAttrOfType<ArrayAttr>(kExternalsAttrName)
                           .getAsRange<DictionaryAttr>())
    externals.push_back(writeEntry(function));

  StringRef chip = GpuTarget::of(module).chip;
  uint64_t arch = 0;
  chip.consume_front("sm_");
  chip.consumeInteger(10, arch);
  llvm::FunctionCallee code = data.getOrInsertFunction(
      variant.entrySymbol, builder.getVoidTy(), builder.getPtrTy());
  return record({word(arch), word(chip == "a"), list(modules), list(kernels),
                 list(sites), pointers(cast<Constant>(code.getCallee())),
                 list(constants), list(externals)});
}

LogicalResult Writer::write(ArrayRef<Variant> variants,
                            ArrayRef<std::string> imports) {
  writeNote();
  SmallVector<Constant *> records;
  for (const Variant &variant : variants) {
    FailureOr<Constant *> written = writeVariant(variant);
    if (failed(written))
      return failure();
    records.push_back(*written);
  }
  SmallVector<Constant *> slots = llvm::map_to_vector(
      imports, [&](StringRef symbol) { return writeImport(symbol); });
  auto entry =
      variants.front().module->getAttrOfType<DictionaryAttr>(kEntryAttrName);
  llvm::GlobalVariable *description =
      record({list(slots), list(writeEntry(entry)), list(records),
              word(constantData.size())});
  description->setLinkage(llvm::GlobalValue::ExternalLinkage);
  description->setName(abi::kDescriptionSymbol);
  return success();
}

LogicalResult target::describe(ArrayRef<Variant> variants,
                               ArrayRef<std::string> imports,
                               llvm::Module &data, ConstantData &constantData) {
  return Writer(data, constantData).write(variants, imports);
}
