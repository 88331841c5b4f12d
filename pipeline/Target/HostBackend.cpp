//===- HostBackend.cpp - From LLVM IR to a shared library -----------------===//
//
// Host code does little but call the runtime, and one function may hold
// thousands of launches. So it takes LLVM's fast path, whose time is linear.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Target/Backend.h"

#include "lld/Common/Driver.h"
#include "runtime/Abi.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/Parallel.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace llvm;
using namespace raddle;
using namespace raddle::target;

Expected<std::string> target::compileForHost(Module &module) {
  Triple triple(sys::getProcessTriple());
  static const Target *target = [&] {
    InitializeNativeTarget();
    InitializeNativeTargetAsmPrinter();
    std::string error;
    return TargetRegistry::lookupTarget(triple, error);
  }();
  std::unique_ptr<TargetMachine> machine(target->createTargetMachine(
      triple, "generic", "", TargetOptions(), Reloc::PIC_, std::nullopt,
      CodeGenOptLevel::None));
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  for (Function &function : module)
    if (!function.isIntrinsic())
      function.setVisibility(GlobalValue::HiddenVisibility);
  return emitCode(module, *machine, CodeGenFileType::ObjectFile);
}

static Expected<std::unique_ptr<object::ObjectFile>> parse(StringRef bytes) {
  return object::ObjectFile::createObjectFile(MemoryBufferRef(bytes, "object"));
}

Expected<std::vector<std::string>>
target::findUndefinedSymbols(StringRef object) {
  Expected<std::unique_ptr<object::ObjectFile>> file = parse(object);
  if (!file)
    return file.takeError();
  std::vector<std::string> names;
  for (object::SymbolRef symbol : (*file)->symbols())
    if (cantFail(symbol.getFlags()) & object::SymbolRef::SF_Undefined)
      names.push_back(cantFail(symbol.getName()).str());
  return names;
}

static Error runLld(ArrayRef<const char *> arguments) {
  // lld keeps its state in globals.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  std::string log;
  raw_string_ostream os(log);
  // It also sets how many threads the whole process's parallel loops use.
  SaveAndRestore strategy(parallel::strategy);
  if (lld::lldMain(arguments, os, os, {{lld::Gnu, &lld::elf::link}}).retCode)
    return createStringError("linking failed: " + StringRef(log).trim());
  return Error::success();
}

static Error seal(std::string &library) {
  Expected<std::unique_ptr<object::ObjectFile>> file = parse(library);
  if (!file)
    return file.takeError();
  auto section = find_if((*file)->sections(), [](object::SectionRef section) {
    return cantFail(section.getName()) == kNoteSection;
  });
  size_t offset = cantFail(section->getContents()).data() - library.data();
  raddle::abi::Note note;
  note.fileBytes = library.size();
  std::memcpy(&library[offset], &note, sizeof(note));
  note.checksum = raddle::abi::computeChecksum(library, offset);
  std::memcpy(&library[offset], &note, sizeof(note));
  return Error::success();
}

Expected<std::string> target::link(ArrayRef<StringRef> objects) {
  TemporaryFile output;
  if (Error error = output.create("so"))
    return error;
  SmallVector<const char *> arguments = {"ld.lld",
                                         "--shared",
                                         "--no-undefined",
                                         "--strip-all",
                                         "--threads=1",
                                         "--build-id=none",
                                         "-znoexecstack",
                                         "--no-mmap-output-file",
                                         "-o",
                                         output.path.c_str()};
  std::vector<TemporaryFile> inputs(objects.size());
  for (auto [input, object] : zip_equal(inputs, objects)) {
    if (Error error = input.create("o", object))
      return error;
    arguments.push_back(input.path.c_str());
  }
  if (Error error = runLld(arguments))
    return error;

  Expected<std::string> library = output.read();
  if (library)
    if (Error error = seal(*library))
      return error;
  return library;
}
