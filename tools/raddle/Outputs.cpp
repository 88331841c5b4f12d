//===- Outputs.cpp - Writes all files or none -----------------------------===//

#include "tools/raddle/Outputs.h"

#include "tools/raddle/Command.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Signals.h"

#include <filesystem>
#include <random>

using namespace mlir;
namespace fs = std::filesystem;

namespace raddle::tool {

static std::error_code writeFile(StringRef path, StringRef contents,
                                 llvm::sys::fs::CreationDisposition how) {
  std::error_code error;
  llvm::raw_fd_ostream os(path, error, how);
  if (error)
    return error;
  os << contents;
  if (path == "-")
    os.flush();
  else
    os.close();
  error = os.error();
  os.clear_error();
  return error;
}

Outputs::~Outputs() {
  for (const File &file : files) {
    std::error_code ignored;
    if (!file.temporary.empty())
      fs::remove(file.temporary, ignored);
  }
}

void Outputs::add(StringRef path, std::string contents) {
  files.push_back({path.str(), std::move(contents)});
}

LogicalResult Outputs::check(const File &file, std::error_code error) const {
  if (error)
    return fail(context) << "cannot write '" << file.path
                         << "': " << error.message();
  return success();
}

LogicalResult Outputs::stage(File &file) {
  std::error_code error;
  fs::file_status status = fs::status(file.path, error);
  if (file.path == "-" || fs::is_other(status))
    return success();
  if (fs::is_directory(status))
    return check(file, std::make_error_code(std::errc::is_a_directory));
  if (fs::equivalent(file.path, program, error))
    return fail(context) << "the output '" << file.path
                         << "' would replace the program";

  // Follow links, so that they survive.
  fs::path place = fs::weakly_canonical(fs::path(".") / file.path, error);
  if (error)
    return check(file, error);
  if (llvm::any_of(files, [&](const File &f) { return f.place == place; }))
    return fail(context) << "'" << file.path << "' is named as two outputs";
  file.place = place;
  file.temporary = place.replace_filename(
      llvm::formatv(".raddle-{0:x-}.tmp", std::random_device()()).str());
  llvm::sys::RemoveFileOnSignal(file.temporary);
  error = writeFile(file.temporary, file.contents, llvm::sys::fs::CD_CreateNew);
  if (!error && fs::exists(status))
    fs::permissions(file.temporary, status.permissions(), error);
  return check(file, error);
}

LogicalResult Outputs::write() {
  for (File &file : files) {
    if (failed(stage(file)))
      return failure();
  }
  // What the command printed is one of its outputs too.
  llvm::outs().flush();
  if (std::error_code error = llvm::outs().error()) {
    llvm::outs().clear_error();
    return fail(context) << "cannot write to standard output: "
                         << error.message();
  }
  for (const File &file : files) {
    if (file.place.empty() &&
        failed(check(file, writeFile(file.path, file.contents,
                                     llvm::sys::fs::CD_OpenExisting))))
      return failure();
  }
  for (const File &file : files) {
    if (!file.place.empty() &&
        failed(check(file, llvm::sys::fs::rename(file.temporary, file.place))))
      return failure();
  }
  return success();
}

} // namespace raddle::tool
