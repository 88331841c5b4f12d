//===- Layout.cpp - Orders basic blocks for reconvergence -----------------===//
//
// A warp runs its path with the lowest pc, so the order of the code decides
// where lanes meet again. Compilers order it for other ends: a cold block may
// sit after the return. This builds a weak topological order (Bourdoncle,
// 1993): strongly connected components in topological order; within each, cut
// the edges to its first block and repeat. Those edges go to a new latch at the
// component's end, where lanes that `continue` early wait for the rest.
//
//===----------------------------------------------------------------------===//

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Warp.h"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <utility>
#include <vector>

namespace raddle::sim {
namespace {

using Flow = Instruction::Flow;
constexpr size_t kNone = ~size_t{0};
constexpr unsigned kMaxLoopDepth = 2048;

struct BasicBlock {
  enum Edge : uint8_t { Taken, FallThrough };
  size_t begin = 0, end = 0;
  std::array<size_t, 2> successors{kNone, kNone};

  // For Tarjan's algorithm. A block outside the search is Done.
  enum class Mark : uint8_t { Unseen, OnStack, Done } mark = Mark::Unseen;
  size_t depth = 0, lowest = 0;
};

class Layout {
public:
  explicit Layout(const std::vector<Instruction> &code);
  void order(size_t root, unsigned depth = 0);
  std::vector<Instruction> write() const;

private:
  std::vector<std::vector<size_t>> findComponents(size_t root);

  const std::vector<Instruction> &code;
  std::vector<BasicBlock> blocks;
  std::vector<size_t> sequence;
};

} // namespace

Layout::Layout(const std::vector<Instruction> &code) : code(code) {
  std::vector<bool> leads(code.size() + 1);
  leads[0] = true;
  for (size_t pc = 0; pc < code.size(); ++pc) {
    if (code[pc].flow != Flow::Next)
      leads[pc + 1] = true;
    if (code[pc].flow == Flow::Jump)
      leads[code[pc].immediate] = true;
  }
  std::vector<size_t> blockAt(code.size());
  for (size_t pc = 0; pc < code.size(); ++pc) {
    if (leads[pc])
      blocks.push_back({.begin = pc});
    blocks.back().end = pc + 1;
    blockAt[pc] = blocks.size() - 1;
  }
  for (BasicBlock &block : blocks) {
    const Instruction &last = code[block.end - 1];
    if (last.flow == Flow::Jump)
      block.successors[BasicBlock::Taken] = blockAt[last.immediate];
    if (last.flow == Flow::Next || last.guard != kNoSlot)
      block.successors[BasicBlock::FallThrough] = blockAt[block.end];
  }
}

/// Gives the components in reverse topological order, each led by the block at
/// which the search entered it.
std::vector<std::vector<size_t>> Layout::findComponents(size_t root) {
  std::vector<std::vector<size_t>> components;
  std::vector<size_t> stack;
  std::vector<std::pair<size_t, size_t>> search; // A block and its next edge.
  auto enter = [&](size_t index) {
    blocks[index].mark = BasicBlock::Mark::OnStack;
    blocks[index].depth = blocks[index].lowest = stack.size();
    stack.push_back(index);
    search.emplace_back(index, 0);
  };
  for (enter(root); !search.empty();) {
    auto &[index, edge] = search.back();
    BasicBlock &block = blocks[index];
    if (edge < block.successors.size()) {
      const size_t next = block.successors[edge];
      if (next != kNone && blocks[next].mark == BasicBlock::Mark::Unseen) {
        enter(next);
        continue;
      }
      if (next != kNone && blocks[next].mark == BasicBlock::Mark::OnStack)
        block.lowest = std::min(block.lowest, blocks[next].lowest);
      ++edge;
      continue;
    }
    search.pop_back();
    if (block.lowest < block.depth)
      continue;
    components.emplace_back(stack.begin() + static_cast<ptrdiff_t>(block.depth),
                            stack.end());
    stack.resize(block.depth);
    for (const size_t member : components.back())
      blocks[member].mark = BasicBlock::Mark::Done;
  }
  return components;
}

void Layout::order(size_t root, unsigned depth) {
  if (depth > kMaxLoopDepth)
    throw Fault(CUDA_ERROR_INVALID_PTX, "loops nest more than ", kMaxLoopDepth,
                " deep");
  const auto components = findComponents(root);
  for (const std::vector<size_t> &component : std::views::reverse(components)) {
    const size_t header = component.front();
    if (component.size() == 1) {
      sequence.push_back(header);
      continue;
    }
    const size_t latch = blocks.size();
    blocks.push_back(
        {.successors = {kNone, header}, .mark = BasicBlock::Mark::Done});
    for (const size_t member : component) {
      blocks[member].mark = BasicBlock::Mark::Unseen;
      std::ranges::replace(blocks[member].successors, header, latch);
    }
    order(header, depth + 1);
    sequence.push_back(latch);
  }
}

std::vector<Instruction> Layout::write() const {
  std::vector<Instruction> ordered;
  std::vector<uint32_t> startOf(blocks.size());
  for (size_t place = 0; place < sequence.size(); ++place) {
    const BasicBlock &block = blocks[sequence[place]];
    startOf[sequence[place]] = ordered.size();
    for (size_t pc = block.begin; pc < block.end; ++pc)
      ordered.push_back(code[pc]);
    if (block.successors[BasicBlock::Taken] != kNone)
      ordered.back().immediate = block.successors[BasicBlock::Taken];
    const size_t next = block.successors[BasicBlock::FallThrough];
    if (next == kNone ||
        (place + 1 < sequence.size() && sequence[place + 1] == next))
      continue;
    Instruction &link = ordered.emplace_back();
    link.run = jump;
    link.flow = Flow::Jump;
    link.immediate = next;
  }
  for (Instruction &instruction : ordered)
    if (instruction.flow == Flow::Jump)
      instruction.immediate = startOf[instruction.immediate];
  return ordered;
}

std::vector<Instruction> layOut(const std::vector<Instruction> &code) {
  Layout layout(code);
  layout.order(0);
  return layout.write();
}

} // namespace raddle::sim
