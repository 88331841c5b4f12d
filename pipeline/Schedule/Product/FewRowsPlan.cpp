//===- FewRowsPlan.cpp - What is decided for a few-row product ------------===//

#include "pipeline/Schedule/Product/FewRowsPlan.h"

#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Candidates.h"

using namespace mlir;
using namespace raddle;

FewRowsPlan::Axis::Axis(ElementEmitter &emitter, linalg::GenericOp op,
                        ArrayRef<unsigned> loops)
    : loops(loops) {
  Indices all = emitter.getLoopExtents(op);
  for (unsigned loop : loops) {
    extents.push_back(all[loop]);
    if (all[loop] != 1 || loop == loops.front())
      std::tie(fastest, run) = std::pair(loop, all[loop]);
  }
  size = emitter.index.product(extents);
}

/// With so few rows, exact f32 keeps up with memory, so TF32 is not used.
static Type getMmaType(const FewRowProduct &product) {
  Type type = product.contraction.getTensorCoreType();
  return type && !type.isF32() ? type : nullptr;
}

FewRowsPlan::FewRowsPlan(ElementEmitter &emitter, const FewRowProduct &product)
    : emitter(emitter), product(product),
      batches(emitter, product.contraction.op, product.contraction.batch),
      rows(emitter, product.contraction.op, product.activations.loops),
      columns(emitter, product.contraction.op, product.weights.loops),
      depth(emitter, product.contraction.op, product.contraction.k),
      mmaType(getMmaType(product)),
      sumType(!mmaType              ? product.weights.factor.getType()
              : mmaType.isInteger() ? Type(emitter.builder.getI32Type())
                                    : emitter.builder.getF32Type()),
      problem(getProblem()) {}

FewRowsProblem FewRowsPlan::getProblem() const {
  // The bytes that are stored side by side along `axis`, for each element.
  auto probe = [&](const FewRowProduct::Side &side, const Axis &axis) {
    Traffic traffic = emitter.rehearse([&](ElementEmitter &trial) {
      trial.evaluate(
          *side.operand,
          trial.getNeighbours(emitter.getLoopExtents(product.contraction.op),
                              axis.fastest));
    });
    return traffic.adjacentBytes /
           std::max(estimateCount(emitter.getExtents(side.operand->get())),
                    1.0);
  };
  auto round = [](double bytes) -> int64_t {
    return llvm::bit_floor(static_cast<uint64_t>(std::clamp(bytes, 1.0, 8.0)));
  };
  double along = probe(product.weights, depth);
  double across = probe(product.weights, columns);
  return {.alongK = along >= across,
          .packing = mmaType ? 4 / getElementBytes(mmaType) : 0,
          .weightBytes = round(std::max(along, across)),
          .activationBytes =
              getElementBytes(product.activations.operand->get().getType()),
          .sumBytes = getElementBytes(sumType),
          .rows = product.rows.value_or(FewRowProduct::kMaxRows),
          .batches = estimateCount(batches.extents),
          .columns = estimateCount(columns.extents),
          .depth = estimateCount(depth.extents),
          .hasWideIndices = emitter.index.getType().isIndex()};
}

/// One row is a reduction too. That schedule gives a column to each warp and
/// splits k at run time, but its vectors are as long as those of its widest
/// input, and it needs two kernels for weights that run along the columns. It
/// also reads the row again for each column, and multiplies halves one by one,
/// which tells once the columns fill the GPU.
bool FewRowsPlan::beatsReduction() const {
  constexpr int64_t kManyColumns = 2048;
  bool isStatic = depth.size.asConstant() && columns.size.asConstant();
  return problem.rows > 1 ||
         (isStatic && problem.columns >= GpuTarget::kWarpSize &&
          (!problem.alongK ||
           problem.weightBytes <
               std::max<int64_t>(problem.activationBytes, 2) ||
           (problem.weightBytes == 2 && problem.columns >= kManyColumns)));
}

void FewRowsPlan::chooseWidths() {
  auto getVector = [](int64_t bytes) {
    return GpuTarget::kVectorBytes / bytes;
  };
  if (problem.alongK) {
    depthWidth = emitter.index.requireWidth(
        depth.run, std::min(layout.laneDepth, getVector(problem.weightBytes)));
  } else {
    columnWidth = emitter.index.requireWidth(
        columns.run,
        std::min(layout.laneColumns, getVector(problem.weightBytes)));
    // Vectors of activations are not worth turning away a call with an odd k.
    depthWidth = layout.laneDepth;
    while (!emitter.index.isKnownMultiple(depth.run, depthWidth))
      depthWidth /= 2;
  }
  if (product.weights.operand == product.contraction.rhs)
    while (outputWidth < 4 &&
           emitter.index.isKnownMultiple(columns.run, 2 * outputWidth))
      outputWidth *= 2;
}

std::optional<FewRowsPlan> FewRowsPlan::choose(ElementEmitter &emitter,
                                               const FewRowProduct &product) {
  FewRowsPlan plan(emitter, product);
  const FewRowsProblem &problem = plan.problem;
  if (problem.batches * problem.columns * problem.depth == 0)
    return std::nullopt;
  bool isBetter = plan.beatsReduction();
  if (!raddle::choose(emitter.fusion, "few_rows",
                      std::array{isBetter, !isBetter},
                      [](bool use) { return Parameters{{"use", use}}; }))
    return std::nullopt;
  plan.layout =
      raddle::choose(emitter.fusion, "few_rows_layout",
                     getLayouts(problem, GpuTarget::of(emitter.fusion)),
                     [](const FewRowsLayout &layout) {
                       return Parameters{{"columns", layout.getColumns()},
                                         {"warps", layout.warps},
                                         {"splits", layout.splits}};
                     });
  plan.chooseWidths();
  return plan;
}

Point FewRowsPlan::getPoint(const LinearForm &batch, const LinearForm &row,
                            const LinearForm &column,
                            const LinearForm &k) const {
  Point point{Indices(linalg::GenericOp(product.contraction.op).getNumLoops())};
  auto place = [&](const Axis &axis, const LinearForm &position) {
    for (auto [loop, i] : llvm::zip_equal(
             axis.loops, emitter.index.delinearize(position, axis.extents)))
      point.indices[loop] = i;
  };
  place(batches, batch);
  place(rows, row);
  place(columns, column);
  place(depth, k);
  return point;
}

/// Gaps send the lanes of a group, which have every other row, to different
/// banks.
LinearForm FewRowsPlan::getRowStart(const LinearForm &row) const {
  LinearForm start = row * layout.getColumns();
  if (!mmaType)
    return start;
  return start +
         (problem.alongK ? emitter.index.divide(row, 2) * kGroups : row);
}

Value FewRowsPlan::add(Value lhs, Value rhs) const {
  if (isa<FloatType>(sumType))
    return arith::AddFOp::create(emitter.builder, emitter.loc, lhs, rhs);
  return arith::AddIOp::create(emitter.builder, emitter.loc, lhs, rhs);
}
