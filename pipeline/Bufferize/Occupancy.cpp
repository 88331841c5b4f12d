//===- Occupancy.cpp - Which tensors are in which buffers -----------------===//

#include "pipeline/Bufferize/Occupancy.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

/// How many tenants and uses one question may look at before it gets the safe
/// answer. This keeps the time linear: the copy that follows has one tenant.
static constexpr int kBudget = 256;

void Occupancy::settle(Value tensor, View *view) {
  places[tensor] = view;
  auto moveIn = [&](Buffer *buffer) {
    if (buffer->kind != Buffer::ReadOnly)
      buffer->tenants.push_back(tensor);
  };
  moveIn(view->buffer);
  llvm::for_each(view->buffer->lenders, moveIn);
}

bool Occupancy::isWritable(View *view, Operation *op) {
  if (view->buffer->kind == Buffer::ReadOnly)
    return false;
  Operation *forall = timeline.getForallAround(op->getBlock());
  return !forall || timeline.isInside(view->buffer->home, forall) ||
         llvm::any_of(granted[forall],
                      [&](View *own) { return views.contains(own, view); });
}

void Occupancy::dropDeadTenants(Buffer &buffer) {
  llvm::erase_if(buffer.tenants, [&](Value tenant) {
    Operation *loop = timeline.getRepeatingLoop(tenant, {now, Moment::Before});
    if (timeline.endsBefore(tenant, loop ? loop : now))
      return true;
    if (timeline.isUsedLater(tenant, {now, Moment::Before}))
      return false;
    dormant.back().emplace_back(&buffer, tenant);
    return true;
  });
}

void Occupancy::leaveBlock() {
  for (auto [buffer, tenant] : dormant.pop_back_val())
    buffer->tenants.push_back(tenant);
}

/// Returns true if `use`, of a tensor in `place`, may need an element of
/// `written`.
bool Occupancy::reads(OpOperand &use, View *place, View *written,
                      Operation *loop, int &budget) {
  if (--budget < 0)
    return true;
  Operation *user = use.getOwner();
  auto getWindow = [&] { return views.getWindow(place, *Window::of(user)); };
  auto isReadThrough = [&] {
    return timeline.anyLaterUse(user->getResult(0), {user, Moment::During},
                                [&](OpOperand &next, Operation *) {
                                  return reads(next, place, written, loop,
                                               budget);
                                });
  };

  if (isa<tensor::CastOp>(user))
    return isReadThrough();
  if (isa<tensor::ExtractOp>(user))
    return views.mayOverlap(written, getWindow(), loop);
  if (isa<tensor::ExtractSliceOp>(user)) {
    place = getWindow();
    return views.mayOverlap(written, place, loop) && isReadThrough();
  }
  // An insertion passes on what is around its window. The iterations of a
  // forall write only the windows that they insert.
  bool isDest = use.getOperandNumber() == 1;
  if (isDest && isa<tensor::ParallelInsertSliceOp>(user))
    return false;
  if (isDest && isa<tensor::InsertOp, tensor::InsertSliceOp>(user))
    return !views.contains(getWindow(), written, loop) && isReadThrough();
  return true;
}

Conflicts Occupancy::findConflicts(ArrayRef<View *> written, Moment moment) {
  Conflicts conflicts;
  int budget = kBudget;
  for (View *view : written) {
    dropDeadTenants(*view->buffer);
    for (Value tenant : view->buffer->tenants) {
      if (--budget < 0)
        break;
      if (isUndefined(tenant))
        continue;
      View *place = getPlace(tenant);
      std::optional<bool> overlaps;
      timeline.anyLaterUse(
          tenant, moment, [&](OpOperand &use, Operation *loop) {
            if (!overlaps)
              overlaps = views.mayOverlap(view, place);
            if (*overlaps && reads(use, place, view, loop, budget))
              conflicts.push_back({&use, loop});
            return !*overlaps || budget < 0;
          });
    }
  }
  if (budget < 0)
    conflicts.emplace_back();
  return conflicts;
}

bool Occupancy::isFree(View *view, Moment moment) {
  return isWritable(view, moment.op) && findConflicts(view, moment).empty();
}

bool Occupancy::canHandOver(View *view, Moment moment) {
  Buffer &buffer = *view->buffer;
  // The next trip of a loop would miss a buffer from outside it.
  if (!view->isWhole() || buffer.kind != Buffer::Owned || buffer.memorySpace ||
      timeline.getLoopAround(buffer.home) !=
          timeline.getLoopAround(moment.op->getBlock()))
    return false;
  dropDeadTenants(buffer);
  return llvm::none_of(buffer.tenants, [&](Value tenant) {
    return timeline.isUsedLater(tenant, moment);
  });
}
