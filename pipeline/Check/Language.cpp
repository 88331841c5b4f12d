//===- Language.cpp - The ops and types that Raddle takes -----------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "pipeline/Analysis/GraphOrder.h"
#include "pipeline/Analysis/InPlace.h"
#include "pipeline/Check/Rules.h"
#include "pipeline/Limits/Limits.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace raddle;
using llvm::formatv;

static bool isInLanguage(Operation *op) {
  if (!op->isRegistered())
    return false;
  StringRef dialect = op->getName().getDialectNamespace();
  if (dialect == "affine")
    return !isa<affine::AffineDmaStartOp, affine::AffineDmaWaitOp,
                affine::AffinePrefetchOp, affine::AffineVectorLoadOp,
                affine::AffineVectorStoreOp>(op);
  if (dialect == "linalg")
    return isa<linalg::LinalgOp, linalg::IndexOp, linalg::PackOp,
               linalg::SoftmaxOp, linalg::UnPackOp, linalg::YieldOp>(op);
  if (dialect == "tosa")
    return op->getName().stripDialect() != "custom" &&
           !op->getName().stripDialect().starts_with("variable");
  return llvm::is_contained<StringRef>(
             {"arith", "cf", "index", "math", "scf", "tensor", "ub"},
             dialect) ||
         isa<func::FuncOp, func::CallOp, func::ReturnOp, ExternalCallOp,
             GraphOp, YieldOp, bufferization::AllocTensorOp,
             bufferization::DeallocTensorOp,
             bufferization::MaterializeInDestinationOp,
             bufferization::ToBufferOp, bufferization::ToTensorOp,
             memref::AllocOp, memref::AllocaOp, memref::AtomicRMWOp,
             memref::CastOp, memref::CollapseShapeOp, memref::CopyOp,
             memref::DeallocOp, memref::DimOp, memref::ExpandShapeOp,
             memref::LoadOp, memref::StoreOp, memref::SubViewOp>(op);
}

/// Returns true if values of `type` can be kept in memory.
static bool isElementType(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U}, integer.getWidth());
  return isa<IndexType, Float16Type, BFloat16Type, Float32Type, Float64Type>(
      type);
}

static bool isScalarType(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return integer.getWidth() >= 1 && integer.getWidth() <= 64;
  return isElementType(type);
}

static uint64_t getBytes(Type element) {
  return element.isIntOrFloat()
             ? llvm::divideCeil(element.getIntOrFloatBitWidth(), 8)
             : 8;
}

/// Takes an extent that is dynamic or 0 for 1: strides are computed even then.
static bool isAddressable(ShapedType type) {
  uint64_t bytes = getBytes(type.getElementType());
  for (int64_t extent : type.getShape())
    if (extent > 0)
      bytes = llvm::SaturatingMultiply<uint64_t>(bytes, extent);
  return bytes <= limits::kTensorBytes;
}

static void checkMemorySpace(Attribute space, Location loc, Report &report) {
  if (space && !isa<gpu::AddressSpaceAttr>(space))
    report.add(loc, formatv("memory space {0} is unknown", space),
               "use #gpu.address_space<global>, <workgroup> or <private>");
}

static void checkType(Type type, Location loc, Report &report) {
  constexpr StringLiteral kUseElements =
      "use i1, i8, i16, i32, i64, index, f16, bf16, f32 or f64, or a tensor of "
      "one of them";
  auto refuse = [&](StringRef why, StringRef remedy) {
    report.add(loc, formatv("type {0} {1}", type, why), remedy);
  };
  if (!isa<TensorType, BaseMemRefType>(type)) {
    if (!isScalarType(type) && type.getDialect().getNamespace() != "tosa")
      refuse("is not supported", kUseElements);
    return;
  }

  auto shaped = cast<ShapedType>(type);
  if (!isElementType(shaped.getElementType()))
    refuse("has elements that are not supported", kUseElements);
  if (!shaped.hasRank())
    return refuse("has no rank",
                  "give the number of axes; their extents may stay unknown, as "
                  "in tensor<?x?xf32>");
  if (shaped.getRank() > limits::kRank)
    return report.add(
        loc,
        formatv("a tensor may have {0} axes, but this one has {1}",
                limits::kRank, shaped.getRank()),
        "merge some axes");
  if (!isAddressable(shaped))
    refuse("has more elements than can be addressed",
           formatv("a tensor may have 2^{0} bytes",
                   llvm::Log2_64(limits::kTensorBytes))
               .str());
  if (auto tensor = dyn_cast<RankedTensorType>(type);
      tensor && tensor.getEncoding())
    report.add(loc, "sparse tensors and other encodings are not supported",
               "use a dense tensor, or pass the positions, coordinates and "
               "values as dense tensors of their own");
  if (auto memref = dyn_cast<MemRefType>(type))
    checkMemorySpace(memref.getMemorySpace(), loc, report);
}

static void checkReplacements(func::FuncOp function, Report &report) {
  DenseSet<uint64_t> replaced;
  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    Attribute attr = function.getResultAttr(index, kInPlaceAttrName);
    if (!attr)
      continue;
    auto number = dyn_cast<IntegerAttr>(attr);
    unsigned count = function.getNumArguments();
    uint64_t position =
        number ? number.getValue().getLimitedValue(count) : count;
    if (position == count || !isWritableArgument(function, position) ||
        !isa<TensorType>(type) ||
        function.getArgumentTypes()[position] != type ||
        !replaced.insert(position).second)
      report.add(function.getLoc(),
                 formatv("result {0} cannot replace argument {1}", index, attr),
                 "give the position of a tensor of the same type that is "
                 "marked {bufferization.writable = true}, and that no other "
                 "result replaces");
  }
}

static void checkSignature(func::FuncOp function, Report &report) {
  auto check = [&](Type type, Location loc) {
    checkType(type, loc, report);
    if (!function.isPublic())
      return;
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (isa<BaseMemRefType>(type))
      report.add(loc, formatv("the entry cannot take or return {0}", type),
                 "use a tensor; an argument that may be overwritten is marked "
                 "{bufferization.writable = true}");
    else if (isScalarType(type) && !isElementType(type))
      report.add(loc, formatv("the entry cannot take or return {0}", type),
                 "use i1, i8, i16, i32 or i64, and convert inside");
    else if (tensor && tensor.getRank() > limits::kEntryRank &&
             tensor.getRank() <= limits::kRank)
      report.add(loc,
                 formatv("the entry's tensors may have {0} axes, but this one "
                         "has {1}",
                         limits::kEntryRank, tensor.getRank()),
                 "merge some axes, and use tensor.expand_shape inside");
  };
  for (BlockArgument argument : function.getArguments())
    check(argument.getType(), argument.getLoc());
  // A type that only comes out is reported where it is made.
  for (Type type : function.getResultTypes())
    if (!llvm::is_contained(function.getArgumentTypes(), type))
      check(type, function.getLoc());
  checkReplacements(function, report);
}

static void checkGraph(GraphOp graph, Report &report) {
  for (ArrayRef<Operation *> cycle : orderGraph(*graph.getBody()).cycles) {
    SmallVector<Report::Note> path;
    for (Operation *op : cycle.drop_front())
      path.push_back({op->getLoc(), formatv("through this '{0}', whose result "
                                            "the op before it needs",
                                            op->getName())});
    report.add(cycle.front()->getLoc(),
               formatv("cycle in a graph: '{0}' needs its own result",
                       cycle.front()->getName()),
               "no order can run this; to repeat work, carry the value in a "
               "loop",
               path);
  }
}

static void checkConstant(Operation *op, Report &report) {
  if (SparseElementsAttr sparse;
      matchPattern(op, m_Constant(&sparse)) &&
      sparse.getType().getNumElements() > limits::kSparseElements)
    report.add(op->getLoc(),
               formatv("a sparse constant may have {0} elements, zeros "
                       "included, but this one has {1}",
                       limits::kSparseElements,
                       sparse.getType().getNumElements()),
               "insert the values into a tensor of zeros");
  DenseResourceElementsAttr resource;
  if (!matchPattern(op, m_Constant(&resource)))
    return;
  const AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  size_t bytes =
      resource.getNumElements() * getBytes(resource.getElementType());
  if (!blob || blob->getData().size() != bytes)
    report.add(op->getLoc(),
               formatv("resource '{0}' does not hold the {1} bytes of this "
                       "constant",
                       resource.getRawHandle().getKey(), bytes),
               "export the program with its constants, not with them elided");
}

static void checkOp(Operation *op, Report &report) {
  Location loc = op->getLoc();
  if (!isInLanguage(op))
    return report.add(
        loc,
        formatv("{0} op '{1}' is not in the input language",
                op->isRegistered() ? "the" : "the unregistered", op->getName()),
        "express it in func, cf, scf, affine, arith, math, index, tensor, "
        "linalg or tosa ops on tensors");

  // A type is reported where it first appears, not at each op that hands it on.
  for (Type type : op->getResultTypes())
    if (!llvm::is_contained(op->getOperandTypes(), type))
      checkType(type, loc, report);

  if (auto function = dyn_cast<func::FuncOp>(op)) {
    if (!function.isExternal())
      checkSignature(function, report);
  } else if (auto graph = dyn_cast<GraphOp>(op)) {
    checkGraph(graph, report);
  } else if (auto alloc = dyn_cast<bufferization::AllocTensorOp>(op)) {
    checkMemorySpace(alloc.getMemorySpaceAttr(), loc, report);
  } else if (auto view = dyn_cast<bufferization::ToTensorOp>(op)) {
    if (!view.getRestrict())
      report.add(loc,
                 "'bufferization.to_tensor' without 'restrict' may alias any "
                 "other tensor",
                 "add 'restrict' if no other tensor is made from this buffer");
  } else if (isa<linalg::PackOp, linalg::SoftmaxOp, linalg::UnPackOp>(op)) {
    if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>))
      report.add(loc,
                 formatv("'{0}' is supported only on tensors", op->getName()),
                 "read the memref with 'bufferization.to_tensor restrict'");
  } else if (auto update = dyn_cast<memref::AtomicRMWOp>(op)) {
    if (update.getKind() == arith::AtomicRMWKind::muli ||
        update.getKind() == arith::AtomicRMWKind::mulf)
      report.add(loc, "there is no atomic multiplication",
                 "put the factors in a tensor, and use linalg.reduce");
    // The GPU would update the whole word, which may end past the buffer.
    if (Type type = update.getType();
        type.isIntOrFloat() && type.getIntOrFloatBitWidth() < 32)
      report.add(loc, "an atomic update needs 32 or 64 bits",
                 "accumulate in i32 or f32, and convert afterwards");
  } else if (isa<memref::AllocOp, memref::AllocaOp>(op)) {
    if (!cast<MemRefType>(op->getResultTypes()[0]).getLayout().isIdentity())
      report.add(loc, "an allocation cannot have a layout",
                 "allocate a plain memref, and take a memref.subview of it");
  } else if (isa<bufferization::ToBufferOp>(op)) {
    auto type = dyn_cast<MemRefType>(op->getResultTypes()[0]);
    if (!type || !memref::CastOp::areCastCompatible(
                     Type(MemRefType(MemRefType::Builder(type).setLayout({}))),
                     Type(type)))
      report.add(loc, "the buffer of a tensor cannot have this layout",
                 "ask for a plain memref");
  } else if (op->hasTrait<OpTrait::ConstantLike>()) {
    checkConstant(op, report);
  }
}

void raddle::checkLanguage(ModuleOp module, Report &report) {
  module.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    checkOp(op, report);
    return isInLanguage(op) ? WalkResult::advance() : WalkResult::skip();
  });
}
