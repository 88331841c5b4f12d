//===- Artifact.cpp - Compiled files and their signatures -----------------===//

#include "python/native/Native.h"

using namespace raddle;
using namespace raddle::python;

template <typename Open>
static Artifact openWith(Open open) {
  RaddleArtifact *handle = nullptr;
  check(withoutGil([&] { return open(&handle); }));
  return {{handle, raddleArtifactRelease}};
}

Artifact Artifact::open(std::string_view bytes) {
  return openWith([&](RaddleArtifact **handle) {
    return raddleArtifactOpenBytes(bytes.data(), bytes.size(), handle);
  });
}

static Artifact openFile(const nb::bytes &path) {
  return openWith([name = path.c_str()](RaddleArtifact **handle) {
    return raddleArtifactOpen(name, handle);
  });
}

static nb::list describe(const RaddleType *const *types, size_t count) {
  nb::list described;
  for (const RaddleType *type : std::span(types, count)) {
    nb::object shape = nb::none();
    if (type->rank != RADDLE_SCALAR)
      shape = toTuple({type->shape, size_t(type->rank)});
    described.append(nb::make_tuple(raddleElementName(type->element), shape,
                                    type->writable != 0));
  }
  return described;
}

static nb::tuple getEntry(const Artifact &artifact) {
  const RaddleEntry *entry = raddleArtifactEntry(artifact.handle.get(), 0);
  return nb::make_tuple(nb::bytes(entry->name),
                        describe(entry->arguments, entry->numArguments),
                        describe(entry->results, entry->numResults));
}

static nb::list getArchs(const Artifact &artifact) {
  nb::list archs;
  while (int arch = raddleArtifactArchAt(artifact.handle.get(), archs.size()))
    archs.append(arch);
  return archs;
}

static void writeTo(const Artifact &artifact, nb::handle file) {
  size_t size = 0;
  const void *bytes = raddleArtifactBytes(artifact.handle.get(), &size);
  nb::object view = nb::steal(PyMemoryView_FromMemory(
      const_cast<char *>(static_cast<const char *>(bytes)), size, PyBUF_READ));
  file.attr("write")(view);
}

void python::bindArtifact(nb::module_ &module) {
  nb::class_<Artifact>(module, "Artifact")
      .def_static("open", openFile)
      .def_static("from_bytes",
                  [](const nb::bytes &bytes) {
                    return Artifact::open({bytes.c_str(), bytes.size()});
                  })
      .def_prop_ro("entry", getEntry)
      .def_prop_ro("archs", getArchs)
      .def("write_to", writeTo);
}
