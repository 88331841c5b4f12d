//===- CopyReason.cpp - Why a copy is made --------------------------------===//

#include "pipeline/Bufferize/CopyReason.h"

#include "mlir/IR/Operation.h"

using namespace mlir;
using namespace raddle;

namespace {
struct Wording {
  StringLiteral name, cause, remedy;
};
} // namespace

/// In the order of `CopyReason::Kind`.
static constexpr Wording kWordings[] = {
    {"read-later", "a tensor is updated while its old value is still needed",
     "read the old value before the update, or only where the update provably "
     "does not reach"},
    {"read-again",
     "a tensor is updated while another trip or iteration still needs its old "
     "value",
     "carry the tensor through the loop if updates should add up, or read it "
     "only where no update reaches"},
    {"saved-slice", "an update may overwrite a slice that is still needed",
     "use the slice before the update, or bound the offsets so that the two "
     "windows cannot meet"},
    {"read-only", "a read-only argument or a constant is updated",
     "mark the argument {bufferization.writable = true} if the caller can give "
     "it up, or start from a tensor that the program computes"},
    {"shared", "an iteration updates a tensor that other iterations can see",
     "update only the slice of a shared_out that this iteration inserts"},
    {"inserted", "a value is inserted that could not be computed in its window",
     "compute the value in the block that inserts it, from data that the "
     "window does not hold at other positions"},
    {"overlap", "a value moves to a window that may overlap its own",
     "bound the offsets so that the two windows cannot meet"},
    {"joined",
     "a branch passes on a tensor that it does not own to a use that must own "
     "it",
     "compute a new tensor on this side too, or move the use into the branch"},
    {"carried", "a loop body ends with its value outside the carried buffer",
     "yield a new tensor or an update of the carried one, after the last read "
     "of the old value"},
    {"returned",
     "a result is a read-only tensor, a slice, or the same as another result",
     "return a tensor that the program computes, once and whole, or a writable "
     "argument"},
    {"requested", "the program asks for this copy",
     "drop the memref.copy, or the `copy` of the alloc_tensor"},
};

StringRef CopyReason::getName() const { return kWordings[kind].name; }
StringRef CopyReason::getCause() const { return kWordings[kind].cause; }
StringRef CopyReason::getRemedy() const { return kWordings[kind].remedy; }

DictionaryAttr CopyReason::getAttr(MLIRContext *context) const {
  NamedAttrList fields;
  fields.set("kind", StringAttr::get(context, getName()));
  if (write)
    fields.set("write", write);
  if (read)
    fields.set("read", read);
  return fields.getDictionary(context);
}

std::optional<CopyReason> CopyReason::of(Operation *copy) {
  auto fields = copy->getAttrOfType<DictionaryAttr>(kReasonAttrName);
  auto name = fields ? fields.getAs<StringAttr>("kind") : StringAttr();
  for (auto [kind, wording] : llvm::enumerate(kWordings))
    if (name && name == wording.name)
      return CopyReason{static_cast<Kind>(kind),
                        fields.getAs<LocationAttr>("write"),
                        fields.getAs<LocationAttr>("read")};
  return std::nullopt;
}
