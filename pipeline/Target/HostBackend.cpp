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
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Parallel.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/TargetParser/Host.h"

#include <fcntl.h>
#include <future>
#include <unistd.h>

LLD_HAS_DRIVER(elf)

using namespace llvm;
using namespace raddle;
using namespace raddle::target;

Expected<std::string> target::compileForHost(Module &module) {
  Triple triple(sys::getProcessTriple());
  std::unique_ptr<TargetMachine> machine(getTarget(triple).createTargetMachine(
      triple, "generic", "", TargetOptions(), Reloc::PIC_, std::nullopt,
      CodeGenOptLevel::None));
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  for (Function &function : module)
    if (!function.isIntrinsic() && !function.hasLocalLinkage())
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

namespace {
/// lld resets every command-line option in the process, the embedding program's
/// too. While this lives, there is none to be found.
class HiddenOptions {
public:
  HiddenOptions() {
    for (cl::SubCommand *command : cl::getRegisteredSubcommands())
      stashes.try_emplace(command);
    swap();
  }
  ~HiddenOptions() { swap(); }

private:
  void swap() {
    for (auto &[command, stash] : stashes) {
      std::swap(command->OptionsMap, stash.OptionsMap);
      std::swap(command->PositionalOpts, stash.PositionalOpts);
      std::swap(command->SinkOpts, stash.SinkOpts);
      std::swap(command->ConsumeAfterOpt, stash.ConsumeAfterOpt);
    }
  }

  std::map<cl::SubCommand *, cl::SubCommand> stashes;
};
} // namespace

static Error runLld(ArrayRef<const char *> arguments) {
  // lld keeps its state in globals, and sets how many threads the whole
  // process's parallel loops use.
  std::scoped_lock lock(getGlobalOptionsMutex());
  HiddenOptions hidden;
  SaveAndRestore strategy(parallel::strategy);
  std::string log;
  raw_string_ostream os(log);
  if (lld::lldMain(arguments, os, os, {{lld::Gnu, &lld::elf::link}}).retCode)
    return createStringError("linking failed: " + StringRef(log).trim());
  return Error::success();
}

Expected<std::string> target::link(ArrayRef<StringRef> objects) {
  SmallVector<const char *> arguments = {
      "ld.lld",      "--shared",        "--no-undefined", "--strip-all",
      "--threads=1", "--build-id=none", "-znoexecstack"};
  std::vector<TemporaryFile> inputs(objects.size());
  for (auto [input, object] : zip_equal(inputs, objects)) {
    if (Error error = input.create(object))
      return error;
    arguments.push_back(input.path.c_str());
  }

  // To write a regular file, lld would take the process's signal handlers.
  int ends[2];
  if (pipe2(ends, O_CLOEXEC))
    return createStringError("linking failed: " + errnoAsErrorCode().message());
  SmallString<0> library;
  auto reading = std::async(std::launch::async, [&] {
    return sys::fs::readNativeFileToEOF(ends[0], library);
  });
  std::string output = "--output=/proc/self/fd/" + std::to_string(ends[1]);
  arguments.push_back(output.c_str());
  Error error = runLld(arguments);
  close(ends[1]);
  error = joinErrors(std::move(error), reading.get());
  close(ends[0]);
  if (error)
    return error;
  return std::string(library);
}

void target::seal(std::string &file) {
  std::unique_ptr<object::ObjectFile> library = cantFail(parse(file));
  auto section = find_if(library->sections(), [](object::SectionRef section) {
    return cantFail(section.getName()) == kNoteSection;
  });
  size_t offset = cantFail(section->getContents()).data() - file.data();
  raddle::abi::Note note;
  note.fileBytes = file.size();
  std::memcpy(&file[offset], &note, sizeof(note));
  note.checksum = raddle::abi::computeChecksum(file, offset);
  std::memcpy(&file[offset], &note, sizeof(note));
}
