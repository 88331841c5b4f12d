//===- ConstantData.cpp - The constants at the end of an artifact ---------===//

#include "pipeline/Target/ConstantData.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "pipeline/Target/Buffers.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::target;

FailureOr<abi::Constant> ConstantData::add(ElementsAttr contents,
                                           Location loc) {
  uint64_t size =
      contents.getNumElements() * getStorageBytes(contents.getElementType());
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(contents);
      resource && resource.getData().size() != size)
    return emitError(loc, "the resource '")
           << resource.getRawHandle().getKey() << "' has "
           << resource.getData().size() << " bytes, but " << contents.getType()
           << " needs " << size;
  auto [place, isNew] = places.insert({contents, {size, totalBytes}});
  if (isNew)
    totalBytes += size;
  return place->second;
}

static void append(std::string &file, ElementsAttr contents, uint64_t size) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(contents)) {
    file.append(resource.getData().data(), size);
    return;
  }
  // MLIR packs bits, and keeps one element of a splat.
  auto dense = cast<DenseElementsAttr>(contents);
  if (dense.getElementType().isInteger(1)) {
    for (const APInt &bit : dense.getValues<APInt>())
      file.push_back(bit.isOne());
    return;
  }
  ArrayRef<char> raw = dense.getRawData();
  for (uint64_t done = 0; done < size; done += raw.size())
    file.append(raw.data(), raw.size());
}

void ConstantData::appendTo(std::string &file) const {
  file.reserve(file.size() + totalBytes);
  for (const auto &[contents, place] : places)
    append(file, contents, place.size);
}
