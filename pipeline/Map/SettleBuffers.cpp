//===- SettleBuffers.cpp - Allocates ahead for device code ----------------===//
//
// The device cannot allocate. A buffer that is born and dies in one block gets
// its memory before the loop, as much as it can need. One that is handed on
// comes from a small stock of its size, to which the loop's own first buffers
// belong: it is the first of them that no live value is.
//
//   %a = alloc                     %a = alloc; %b = alloc
//   while (%old = %a) {            while (%old = %a) {
//     %new = alloc           =>      %new = address(%old) == address(%a)
//     step(%old, %new)                      ? %b : %a
//     dealloc %old                   step(%old, %new)
//     yield %new }                   yield %new }
//
// Only the device knows which of them holds the result, so all are freed after
// its last use. If it is returned or handed on, they last until the call ends.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Map/SettleBuffers.h"

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "pipeline/Map/HostBuffers.h"
#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::control;

/// A constant bound above this is taken to be a formality, not a size.
static constexpr int64_t kMaxBoundBytes = int64_t{256} << 20;
/// Reusing a buffer this small would save less than the barrier that it costs.
static constexpr int64_t kSmallBytes = 16 << 10;

namespace {
/// How large an allocation can get.
struct Room {
  MemRefType type;
  SmallVector<Value> bounds;

  bool operator==(const Room &) const = default;

  std::optional<double> getConstantBytes() const {
    double bytes = getElementBytes(type);
    for (int64_t extent : type.getShape())
      bytes *= ShapedType::isStatic(extent) ? extent : 1;
    for (Value bound : bounds) {
      std::optional<int64_t> extent = getConstantIntValue(bound);
      if (!extent)
        return std::nullopt;
      bytes *= *extent;
    }
    return bytes;
  }
};

/// The allocations of one size that are handed on, and the buffers they share.
struct Stock {
  Room room;
  SmallVector<Operation *> sites;
  SmallVector<Value> buffers;
};

class Settler {
public:
  explicit Settler(Outlook &outlook) : outlook(outlook), scope(outlook.scope) {}

  StringRef run();

private:
  void placeLocals();
  void placeInStock(Stock &stock);
  SmallVector<Value> findRivals(Operation *site, const Values &aliases);
  Operation *findEnd(const Values &origins, SetVector<Operation *> &frees);

  Outlook &outlook;
  Operation *scope;
  /// The ops of the scope, numbered in the order of the text.
  DenseMap<Operation *, unsigned> positions;
  DenseMap<Operation *, Room> rooms;
  /// The allocations and deallocations of local buffers, in order.
  SmallVector<Operation *> lives;
  SmallVector<Stock> stocks;
  /// The deallocations of all other buffers.
  SetVector<Operation *> releases;
};
} // namespace

static bool allocates(Operation *op) {
  return isa_and_present<memref::AllocOp, memref::AllocaOp>(op);
}

static bool isLocal(Operation *alloc) {
  return isa_and_present<memref::AllocaOp>(alloc) ||
         (allocates(alloc) && llvm::any_of(alloc->getUsers(), [&](auto *user) {
            return isa<memref::DeallocOp>(user) &&
                   user->getBlock() == alloc->getBlock();
          }));
}

static bool freesLocal(memref::DeallocOp dealloc) {
  Operation *alloc = dealloc.getMemref().getDefiningOp();
  return allocates(alloc) && alloc->getBlock() == dealloc->getBlock();
}

bool control::hasOnlyLocalBuffers(Operation *scope) {
  return !scope
              ->walk([](Operation *op) {
                auto dealloc = dyn_cast<memref::DeallocOp>(op);
                return WalkResult(success(dealloc
                                              ? freesLocal(dealloc)
                                              : !allocates(op) || isLocal(op)));
              })
              .wasInterrupted();
}

static std::optional<Room> findRoom(Outlook &outlook, Operation *alloc) {
  Room room{cast<MemRefType>(alloc->getResult(0).getType()), {}};
  for (Value size : alloc->getOperands())
    if (!room.bounds.emplace_back(outlook.getBound(size)))
      return std::nullopt;
  if (!room.type.getLayout().isIdentity() ||
      (!llvm::equal(room.bounds, alloc->getOperands()) &&
       room.getConstantBytes() > kMaxBoundBytes))
    return std::nullopt;
  return room;
}

/// The code that would have allocated it may never run, and its sizes may then
/// be nonsense.
static memref::AllocOp allocate(Operation *before, const Room &room,
                                Operation *site) {
  IndexBuilder b(before);
  b.setLoc(site->getLoc());
  auto sizes = llvm::map_to_vector(room.bounds, [&](Value bound) {
    return bound.getDefiningOp<memref::DimOp>() ? bound
                                                : b.max(bound, b.constant(0));
  });
  return memref::AllocOp::create(b, room.type, sizes,
                                 site->getAttrOfType<IntegerAttr>("alignment"));
}

/// Replaces the uses of `site` by the beginning of `memory`.
static void replace(Operation *site, const Room &room, Value memory) {
  IndexBuilder b(site);
  for (auto [size, bound] : llvm::zip_equal(site->getOperands(), room.bounds))
    if (size != bound)
      b.check(b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ule, size,
                                            b.max(bound, b.constant(0))),
              "a tensor has an impossible shape");
  site->getResult(0).replaceAllUsesWith(
      room.bounds.empty()
          ? memory
          : buildDenseView(b, room.type, memory, site->getOperands()));
}

bool control::allocateForBound(Outlook &outlook) {
  Operation *site = outlook.scope;
  std::optional<Room> room = findRoom(outlook, site);
  if (!room)
    return false;
  memref::AllocOp memory = allocate(site, *room, site);
  replace(site, *room, memory);
  return true;
}

void Settler::placeLocals() {
  SmallVector<std::pair<Room, Value>> idle;
  DenseMap<Operation *, Value> places;
  IndexBuilder after(scope->getNextNode());
  for (Operation *op : lives) {
    if (auto dealloc = dyn_cast<memref::DeallocOp>(op)) {
      Operation *site = dealloc.getMemref().getDefiningOp();
      const Room &room = rooms.at(site);
      if (room.getConstantBytes().value_or(INFINITY) > kSmallBytes)
        idle.emplace_back(room, places.at(site));
      continue;
    }
    auto *fit = llvm::find_if(
        idle, [&](const auto &entry) { return entry.first == rooms.at(op); });
    if (fit != idle.end()) {
      places[op] = fit->second;
      idle.erase(fit);
      continue;
    }
    places[op] = allocate(scope, rooms.at(op), op);
    memref::DeallocOp::create(after, places[op]);
  }
  for (Operation *op : llvm::reverse(lives)) {
    if (allocates(op))
      replace(op, rooms.at(op), places.at(op));
    op->erase();
  }
}

/// Returns those of `aliases` that are defined before `site` and may be used
/// after it, through a view too.
SmallVector<Value> Settler::findRivals(Operation *site, const Values &aliases) {
  Values rivals;
  for (Value alias : aliases) {
    Value whole = alias;
    while (Value viewed = getViewed(whole))
      whole = viewed;
    Operation *here = whole.getParentBlock()->findAncestorOpInBlock(*site);
    Operation *maker = whole.getDefiningOp();
    if (!isWithin(whole, scope) || !here ||
        (maker &&
         (maker == scope || positions.at(maker) >= positions.at(here))))
      continue;
    // A loop around the site may bring an earlier use back.
    unsigned now = positions.at(site);
    for (Operation *op = site; op != here->getParentOp();
         op = op->getParentOp())
      if (isLoop(op))
        now = positions.at(op);
    if (llvm::any_of(alias.getUsers(), [&](Operation *user) {
          return !isa<memref::DeallocOp>(user) && positions.lookup(user) > now;
        }))
      rivals.insert(whole);
  }
  return rivals.takeVector();
}

void Settler::placeInStock(Stock &stock) {
  // A loop owns what it starts with, and may use again what it would free.
  for (Value first : llvm::make_filter_range(scope->getOperands(), isBuffer)) {
    auto hasRoom = [&](Value origin) {
      auto alloc = origin.getDefiningOp<memref::AllocOp>();
      return alloc && !alloc->hasAttr(kResultAttrName) &&
             Room{alloc.getType(), alloc.getDynamicSizes()} == stock.room;
    };
    Values aliases = findAliases(first);
    if (first.getType() == stock.room.type &&
        llvm::all_of(findOrigins(first), hasRoom) &&
        llvm::any_of(releases, [&](Operation *dealloc) {
          return aliases.contains(dealloc->getOperand(0));
        }))
      stock.buffers.push_back(first);
  }
  SmallVector<Value> members = stock.buffers;
  for (Operation *site : stock.sites)
    members.push_back(site->getResult(0));
  Values aliases = findAliases(members);

  // Comparing addresses is a use, so all rivals are found first.
  auto allRivals = llvm::map_to_vector(
      stock.sites, [&](Operation *site) { return findRivals(site, aliases); });
  SmallVector<Value> choices;
  for (auto [site, rivals] : llvm::zip_equal(stock.sites, allRivals)) {
    while (stock.buffers.size() <= rivals.size())
      stock.buffers.push_back(allocate(scope, stock.room, site));
    IndexBuilder b(site);
    Value chosen = stock.buffers.front();
    for (Value next : ArrayRef(stock.buffers).slice(1, rivals.size())) {
      Value isTaken = arith::ConstantIntOp::create(b, 0, 1);
      for (Value rival : rivals)
        isTaken = b.createOrFold<arith::OrIOp>(
            arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                  getAddress(b, chosen), getAddress(b, rival)),
            isTaken);
      chosen = arith::SelectOp::create(b, isTaken, next, chosen);
    }
    choices.push_back(chosen);
  }

  Attribute result = stock.sites.front()->getAttr(kResultAttrName);
  if (result && stock.buffers.size() == 1 &&
      stock.buffers.front().getDefiningOp<memref::AllocOp>() &&
      llvm::all_of(stock.sites, [&](Operation *site) {
        return site->getAttr(kResultAttrName) == result;
      }))
    stock.buffers.front().getDefiningOp()->setAttr(kResultAttrName, result);
  for (auto [site, chosen] : llvm::zip_equal(stock.sites, choices)) {
    replace(site, stock.room, chosen);
    site->erase();
  }
}

/// Returns the op of the scope's block after which all `origins` are dead, and
/// what frees them so far. Returns null if one of them may leave that block, or
/// is freed together with some other buffer.
Operation *Settler::findEnd(const Values &origins,
                            SetVector<Operation *> &frees) {
  Block *block = scope->getBlock();
  for (Value origin : origins)
    if (Operation *op = origin.getDefiningOp();
        allocates(op) && !isWithin(origin, scope) && op->getBlock() != block)
      return nullptr;
  SmallVector<Value> owned(llvm::make_filter_range(
      origins, [](Value origin) { return allocates(origin.getDefiningOp()); }));

  Operation *end = scope;
  for (Value alias : findAliases(owned)) {
    for (Operation *user : alias.getUsers()) {
      Operation *op = block->findAncestorOpInBlock(*user);
      if (!op || op == block->getTerminator())
        return nullptr;
      if (isa<memref::DeallocOp>(user)) {
        if (op->isBeforeInBlock(scope) ||
            !llvm::set_is_subset(findOrigins(alias), origins))
          return nullptr;
        frees.insert(user);
      }
      if (end->isBeforeInBlock(op))
        end = op;
    }
  }
  return end;
}

StringRef Settler::run() {
  bool isBounded = true;
  scope->walk<WalkOrder::PreOrder>([&](Operation *op) {
    positions.try_emplace(op, positions.size() + 1);
    if (auto dealloc = dyn_cast<memref::DeallocOp>(op)) {
      if (freesLocal(dealloc))
        lives.push_back(op);
      else
        releases.insert(op);
    }
    if (!allocates(op))
      return;
    std::optional<Room> room = findRoom(outlook, op);
    isBounded &= room.has_value();
    if (!room)
      return;
    rooms[op] = *room;
    if (isLocal(op))
      return lives.push_back(op);
    auto *stock = llvm::find_if(
        stocks, [&](const Stock &stock) { return stock.room == *room; });
    (stock == stocks.end() ? stocks.emplace_back(*room) : *stock)
        .sites.push_back(op);
  });
  if (!isBounded)
    return "it allocates a tensor whose size has no bound";

  // The buffers that change hands here.
  Values origins;
  for (Operation *dealloc : releases)
    origins.insert_range(findOrigins(dealloc->getOperand(0)));
  for (Value result : llvm::make_filter_range(scope->getResults(), isBuffer))
    origins.insert_range(findOrigins(result));
  for (const Stock &stock : stocks)
    for (Operation *site : stock.sites)
      origins.insert(site->getResult(0));
  SetVector<Operation *> frees;
  Operation *end = findEnd(origins, frees);
  if (!end && (!stocks.empty() || !releases.empty()) &&
      scope->getParentOfType<LoopLikeOpInterface>())
    return "its buffers go on to a loop of the host";

  Values owned;
  for (Value origin : origins)
    if (origin.getDefiningOp<memref::AllocOp>() && !isWithin(origin, scope))
      owned.insert(origin);
  for (Stock &stock : stocks) {
    placeInStock(stock);
    for (Value buffer : stock.buffers)
      owned.insert_range(findOrigins(buffer));
  }
  if (end) {
    IndexBuilder b(end->getNextNode());
    for (Value buffer : owned)
      memref::DeallocOp::create(b, buffer);
    releases.insert_range(frees);
  }
  for (Operation *dealloc : releases)
    dealloc->erase();
  placeLocals();
  return {};
}

StringRef control::settleBuffers(Outlook &outlook) {
  return Settler(outlook).run();
}
