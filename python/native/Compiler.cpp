//===- Compiler.cpp - The compiler and its options ------------------------===//

#include "python/native/Native.h"
#include "tools/raddle/Library.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <future>
#include <unistd.h>

using namespace raddle;
using namespace raddle::python;

static std::string toKeyword(std::string flag) {
  std::ranges::replace(flag, '-', '_');
  return flag;
}

template <typename T>
static nb::object toPython(const T &value) {
  // pathlib would take an empty path for ".".
  if constexpr (std::is_same_v<T, std::filesystem::path>)
    if (value.empty())
      return nb::none();
  return nb::cast(value);
}

static nb::dict toDict(const CompileOptions &options) {
  nb::dict dict;
#define RADDLE_OPTION(Type, field, flag, initial, valueName, help)             \
  dict[toKeyword(flag).c_str()] = toPython(options.field);
#include "pipeline/Options.def"
  return dict;
}

template <typename T>
static void take(const nb::dict &given, const std::string &keyword, T &field) {
  nb::object value = given.get(keyword.c_str(), nb::none());
  if (!value.is_none() && !nb::try_cast(value, field))
    nb::raise_type_error("the option '%s' cannot be %s", keyword.c_str(),
                         nb::repr(value).c_str());
}

static CompileOptions fromDict(const nb::dict &given) {
  CompileOptions options;
#define RADDLE_OPTION(Type, field, flag, initial, valueName, help)             \
  take(given, toKeyword(flag), options.field);
#include "pipeline/Options.def"
  return options;
}

static library::Source toSource(const nb::bytes &contents,
                                const nb::bytes &name) {
  return {name.c_str(), {contents.c_str(), contents.size()}};
}

static nb::bytes toBytes(const std::string &text) {
  return nb::bytes(text.data(), text.size());
}

/// Returns what `work` does, and lets other threads run meanwhile. If a
/// signal's handler raises, as that of Ctrl-C does, stops the work and raises
/// the same.
template <typename Work>
static library::Reply runInterruptibly(CompileOptions &options, Work work) {
  // Only the main thread runs handlers.
  if (gettid() != getpid())
    return withoutGil(work);
  std::atomic<bool> stop = false;
  options.stop = &stop;
  std::future<library::Reply> reply = std::async(std::launch::async, work);
  auto waitBriefly = [&] {
    return reply.wait_for(std::chrono::milliseconds(50));
  };
  while (withoutGil(waitBriefly) != std::future_status::ready) {
    if (PyErr_CheckSignals()) {
      stop = true;
      withoutGil([&] { reply.wait(); });
      nb::raise_python_error();
    }
  }
  return reply.get();
}

static nb::tuple compile(const nb::bytes &contents, const nb::bytes &name,
                         const nb::dict &given) {
  library::Source source = toSource(contents, name);
  CompileOptions options = fromDict(given);
  library::Reply reply = runInterruptibly(
      options, [&] { return library::compile(source, options); });
  return nb::make_tuple(reply.output ? nb::cast(Artifact::open(*reply.output))
                                     : nb::none(),
                        toBytes(reply.diagnostics));
}

static nb::tuple explain(const nb::bytes &contents, const nb::bytes &name,
                         const nb::dict &given, library::Format format) {
  library::Source source = toSource(contents, name);
  CompileOptions options = fromDict(given);
  library::Reply reply = runInterruptibly(
      options, [&] { return library::explain(source, options, format); });
  return nb::make_tuple(reply.output ? nb::object(toBytes(*reply.output))
                                     : nb::none(),
                        toBytes(reply.diagnostics));
}

void python::bindCompiler(nb::module_ &module) {
  nb::enum_<library::Format>(module, "Format")
      .value("text", library::Format::Text)
      .value("json", library::Format::Json)
      .value("html", library::Format::Html);
  module.attr("version") = library::getVersion();
  module.def("complete_options",
             [](const nb::dict &given) { return toDict(fromDict(given)); });
  module.def("find_tools", [](const nb::dict &given) {
    return library::findTools(fromDict(given));
  });
  module.def("compile", compile);
  module.def("explain", explain);
}
