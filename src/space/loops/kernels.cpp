// Generates the kernel of a loop nest. Each of a thread's points gets its own copy of the nest's expressions, with the
// axes replaced by functions of the block, the thread and the step. The simplifier then finds what the copies share.
#include "space/loops/kernels.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/walk.hpp"
#include "space/loops/vector_access.hpp"

namespace convtune::loops {
namespace {

// The variables of generated code, as axes.
enum Variable : std::uint8_t { kRowBlock, kSplitPart, kRowInBlock, kLane, kStep };

constexpr i64 kPartialAlignment = 256;

// One of a thread's rows or columns.
struct Position {
  Exprs index;  // along the parallel axes, or along the reduced ones
  Expr exists;
};

std::string reducer_type(const Expr& reduction) {
  const std::string_view value = reduction.arg(0).is_real()      ? "float"
                                 : reducer_words(reduction) == 1 ? "int"
                                                                 : "long long";
  if (reduction.op() == Op::variance) return "VarianceOf";
  if (reduction.op() == Op::argmax) return fmt::format("ArgmaxOf<{}>", value);
  if (reduction.op() == Op::sum) return fmt::format("SumOf<{}>", reduction.is_real() ? "float" : "u64");
  return fmt::format("ExtremeOf<{}, {}>", value, reduction.op() == Op::maximum);
}

// Every point of the tile at `first`.
void add_tile_points(const Exprs& first, const Shape& tile, const Expr& exists, std::vector<Position>& positions) {
  for (i64 point = 0; point < elements_of(tile); ++point) {
    Exprs index = index_at(point, tile);
    for (size_t i = 0; i < index.size(); ++i) index[i] = first[i] * tile[i] + index[i];
    positions.push_back({std::move(index), exists});
  }
}

class NestWriter {
 public:
  NestWriter(const Survey& survey, const Schedule& schedule)
      : survey_(survey), nest_(survey.nest), schedule_(schedule), code_(maths_of(survey.nest)) {
    for (const Exprs& pass : survey.reductions) reductions_.insert(reductions_.end(), pass.begin(), pass.end());
    const auto declare = [&](const Expr& variable, std::string_view name, const std::string& value) {
      if (variable.as_integer()) return;
      code_.line(fmt::format("const int {} = {};", name, value));
      code_.define(variable, std::string(name));
    };
    code_.line(fmt::format("const u32 block = {}blockIdx.x;", schedule.backwards ? "gridDim.x - 1 - " : ""));
    const i64 row_step = schedule.lanes_adjoin ? schedule.lanes : 1;
    const std::string row_blocks = code_.size(schedule.row_blocks());
    declare(row_block_, "row_block", schedule.split > 1 ? "block % " + row_blocks : "block");
    declare(split_part_, "split_part", "block / " + row_blocks);
    declare(row_in_block_, "row_in_block", fmt::format("threadIdx.x / {} % {}", row_step, schedule.block_rows()));
    declare(lane_, "lane", fmt::format("threadIdx.x / {} % {}", schedule.lane_step(), schedule.lanes));
    code_.line("wait_for_inputs();");
    find_rows();
  }

  // The whole nest or, if rows are split, this block's part of their reductions.
  void write_nest() {
    for (const Exprs& pass : survey_.reductions) {
      declare_reducers(pass);
      for_each_step([&](const std::vector<Position>& columns) { accumulate(pass, columns); });
      merge_lanes(pass);
    }
    if (schedule_.split > 1) return write_partials();
    if (survey_.writes_points) for_each_step([&](const std::vector<Position>& columns) { store(true, columns); });
    store(false, {{Exprs(nest_.reduced.size()), equal(lane_, 0)}});
  }

  // Here a row's columns are the parts into which it was split.
  void write_finish() {
    declare_reducers(reductions_);
    for (i64 step = 0; step < schedule_.step_columns; ++step) {
      const Expr part = lane_ + step * schedule_.lanes;
      const std::string exists = code_.value(both(rows_[0].exists, less(part, schedule_.columns)));
      const std::string place = code_.value(partial_place(rows_[0], part, schedule_.columns));
      for (size_t i = 0; i < reductions_.size(); ++i) {
        code_.line(fmt::format("if ({}) reducers{}[0].merge({}[{}]);", exists, i, partials(i), place));
      }
    }
    merge_lanes(reductions_);
    store(false, {{Exprs(nest_.reduced.size()), equal(lane_, 0)}});
  }

  Kernel kernel() const {
    Kernel kernel;
    kernel.headers = {"common/prologue.cuh", "loops/access.cuh", "loops/reducers.cuh", "loops/combine.cuh"};
    kernel.code = fmt::format("__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {{\n{}}}\n",
                              code_.text());
    kernel.add_constants(
        {{"threads", schedule_.threads}, {"lanes", schedule_.lanes}, {"lane_step", schedule_.lane_step()}});
    for (const auto& [name, size] : code_.sizes()) kernel.add_constants({{name, size}});
    size_t buffer = 0;
    for (size_t i = 0; i < nest_.inputs.size(); ++i) {
      kernel.add_argument(fmt::format("in{}", i), "const char", Pointer{tensor_buffer(buffer++)});
    }
    for (size_t i = 0; i < nest_.outputs.size(); ++i) {
      kernel.add_argument(fmt::format("out{}", i), "char", Pointer{tensor_buffer(buffer++)});
    }
    kernel.launch.grid[0] = {schedule_.row_blocks() * schedule_.split};
    kernel.launch.block[0] = schedule_.threads;
    kernel.launch.shared_bytes = shared_bytes_;
    return kernel;
  }

 private:
  static Maths maths_of(const LoopNest& nest) {
    std::vector<DataType> types;
    for (const LoopNest::Output& output : nest.outputs) types.push_back(output.dtype);
    return maths_for(nest.roots(), types);
  }

  // The tile's sizes and the numbers of tiles, along the parallel axes or along the reduced ones.
  std::pair<Shape, Shape> tiling(bool of_rows) const {
    const auto first = schedule_.tile.begin() + (of_rows ? 0 : std::ssize(nest_.parallel));
    Shape counts = of_rows ? nest_.parallel : nest_.reduced;
    const Shape tile(first, first + std::ssize(counts));
    for (size_t i = 0; i < counts.size(); ++i) counts[i] /= tile[i];
    return {tile, counts};
  }

  // Past the last row or column the index wraps around, so that every read stays within its array.
  void find_rows() {
    auto [tile, counts] = tiling(true);
    const i64 crossing = schedule_.crossing_tiles;
    if (crossing > 1) counts[schedule_.crossing] /= crossing;
    for (i64 i = 0; i < schedule_.thread_rows; ++i) {
      const Expr row = (row_block_ * schedule_.thread_rows + i) * schedule_.block_rows() + row_in_block_;
      // By a size that varies, a remainder takes far longer than a minimum.
      Exprs first = index_at(floor_div(schedule_.rows.varies() ? min(row, schedule_.rows - 1) : row, crossing), counts);
      if (crossing > 1) first[schedule_.crossing] = first[schedule_.crossing] * crossing + modulo(row, crossing);
      add_tile_points(first, tile, less(row, schedule_.rows), rows_);
    }
  }

  template <class Write>
  void for_each_step(const Write& write) {
    const auto [tile, counts] = tiling(false);
    const Expr step = axis(kStep, schedule_.steps);
    std::vector<Position> columns;
    for (i64 i = 0; i < schedule_.step_columns; ++i) {
      const Expr column =
          ((split_part_ * schedule_.steps + step) * schedule_.step_columns + i) * schedule_.lanes + lane_;
      add_tile_points(index_at(schedule_.columns.varies() ? min(column, schedule_.columns - 1) : column, counts), tile,
                      less(column, schedule_.columns), columns);
    }
    if (schedule_.steps == 1) return write(columns);
    code_.line("#pragma unroll 1");
    code_.open(fmt::format("for ({} step = 0; step < {}; ++step)", ScalarCode::type_of(step + 1),
                           code_.size(schedule_.steps)));
    code_.define(step, "step");
    write(columns);
    code_.close();
  }

  size_t number_of(const Expr& reduction) const {
    return std::ranges::find(reductions_, reduction) - reductions_.begin();
  }

  // The result of a reduction stands in expressions as a read of an input that the nest does not have.
  Expr result_of(const Expr& reduction, size_t row) const {
    const DataType integer = reducer_words(reduction) == 1 ? DataType::s32 : DataType::s64;
    return read(nest_.inputs.size() + number_of(reduction), reduction.is_real() ? DataType::f32 : integer, row);
  }

  // The expression at one of the thread's points.
  Expr at_point(const Expr& expr, size_t row, const Position& column) const {
    Exprs index = rows_[row].index;
    index.insert(index.end(), column.index.begin(), column.index.end());
    return substitute(with_results(expr, row), index);
  }

  Expr with_results(const Expr& expr, size_t row) const {
    if (!expr.has_reduction()) return expr;
    return rewrite_from_root(expr, [&](const Expr& node) -> std::optional<Expr> {
      if (!is_reduction(node.op())) return std::nullopt;
      // Clamping changes no value, but keeps what is known of an integer's range.
      return node.is_real() ? result_of(node, row) : clamp(result_of(node, row), node.range().least, node.range().most);
    });
  }

  void declare_reducers(const Exprs& pass) {
    for (const Expr& reduction : pass) {
      code_.line(fmt::format("{} reducers{}[{}];", reducer_type(reduction), number_of(reduction), rows_.size()));
    }
  }

  // Columns that exist under the same condition enter a reducer together.
  void accumulate(const Exprs& pass, const std::vector<Position>& columns) {
    struct Batch {
      const Expr& reduction;
      size_t row;
      Expr exists;
      std::vector<Exprs> operands;
    };
    std::vector<Batch> batches;
    Exprs everything;
    for (const Expr& reduction : pass) {
      for (size_t row = 0; row < rows_.size(); ++row) {
        for (const Position& column : columns) {
          if (&column == columns.data() || column.exists != batches.back().exists) {
            batches.push_back({reduction, row, column.exists, std::vector<Exprs>(reduction.args().size())});
          }
          for (size_t i = 0; i < reduction.args().size(); ++i) {
            batches.back().operands[i].push_back(everything.emplace_back(at_point(reduction.arg(i), row, column)));
          }
        }
      }
    }
    write_loads(code_, nest_, everything);
    for (const auto& [reduction, row, exists, operands] : batches) {
      std::vector<std::string> lists;
      for (const Exprs& values : operands) {
        const bool wraps = reduction.op() == Op::sum && !reduction.is_real();
        std::vector<std::string> names;
        for (const Expr& value : values) names.push_back((wraps ? "(u64)" : "") + code_.value(value));
        lists.push_back(fmt::format("{{{{{}}}}}", fmt::join(names, ", ")));
      }
      code_.line(fmt::format("{}reducers{}[{}].merge({}::of<{}>({}));",
                             exists.as_integer() == 1 ? "" : fmt::format("if ({}) ", code_.value(exists)),
                             number_of(reduction), row, reducer_type(reduction), operands[0].size(),
                             fmt::join(lists, ", ")));
    }
  }

  void merge_lanes(const Exprs& pass) {
    for (const Expr& reduction : pass) {
      const size_t number = number_of(reduction);
      if (schedule_.lanes > 1)
        code_.line(fmt::format("combine_lanes(reducers{}, shared + {});", number, shared_bytes_));
      shared_bytes_ += schedule_.bytes_for_a_word() * reducer_words(reduction) * std::ssize(rows_);
      for (size_t row = 0; row < rows_.size() && schedule_.split == 1; ++row) {
        const Expr result = result_of(reduction, row);
        const std::string name = code_.new_name('r');
        code_.line(
            fmt::format("const {} {} = reducers{}[{}].result();", ScalarCode::type_of(result), name, number, row));
        code_.define(result, name);
      }
    }
  }

  void store(bool per_point, const std::vector<Position>& columns) {
    std::vector<ElementStore> stores;
    for (size_t number = 0; number < nest_.outputs.size(); ++number) {
      const LoopNest::Output& output = nest_.outputs[number];
      if (nest_.is_per_point(output) != per_point) continue;
      for (size_t row = 0; row < rows_.size(); ++row) {
        for (const Position& column : columns) {
          stores.push_back({number, at_point(output.offset, row, column), at_point(output.value, row, column),
                            both(rows_[row].exists, column.exists)});
        }
      }
    }
    write_stores(code_, nest_, stores);
  }

  std::string partials(size_t number) const {
    return fmt::format("reinterpret_cast<{}*>(tensors.partials{})", reducer_type(reductions_[number]), number);
  }

  Expr partial_place(const Position& row, const Expr& part, i64 split) const {
    return offset_of(row.index, dense_strides(nest_.parallel)) * split + part;
  }

  void write_partials() {
    for (size_t row = 0; row < rows_.size(); ++row) {
      const std::string wanted = code_.value(both(rows_[row].exists, equal(lane_, 0)));
      const std::string place = code_.value(partial_place(rows_[row], split_part_, schedule_.split));
      for (size_t i = 0; i < reductions_.size(); ++i) {
        code_.line(fmt::format("if ({}) {}[{}] = reducers{}[{}];", wanted, partials(i), place, i, row));
      }
    }
  }

  const Survey& survey_;
  const LoopNest& nest_;
  const Schedule& schedule_;
  ScalarCode code_;
  Exprs reductions_;
  const Expr row_block_ = axis(kRowBlock, schedule_.row_blocks());
  const Expr split_part_ = axis(kSplitPart, schedule_.split);
  const Expr row_in_block_ = axis(kRowInBlock, schedule_.block_rows());
  const Expr lane_ = axis(kLane, schedule_.lanes);
  std::vector<Position> rows_;
  i64 shared_bytes_ = 0;
};

}  // namespace

Recipe build_kernels(const Survey& survey, const Schedule& schedule) {
  NestWriter writer(survey, schedule);
  writer.write_nest();
  Recipe recipe{.kernels = {writer.kernel()}};
  if (schedule.split == 1) return recipe;

  const Schedule finishing = finishing_schedule(survey, schedule.split);
  NestWriter finisher(survey, finishing);
  finisher.write_finish();
  recipe.kernels.push_back(finisher.kernel());
  recipe.kernels.back().launch.suffix = "_finish";
  const Exprs& reductions = survey.reductions.at(0);
  for (size_t i = 0; i < reductions.size(); ++i) {
    for (Kernel& kernel : recipe.kernels) {
      kernel.add_argument(fmt::format("partials{}", i), "char", Pointer{Buffer::workspace, recipe.workspace_bytes});
    }
    const Size bytes = 4 * reducer_words(reductions[i]) * schedule.split * elements_of(survey.nest.parallel);
    recipe.workspace_bytes = recipe.workspace_bytes + round_up(bytes, kPartialAlignment);
  }
  return recipe;
}

}  // namespace convtune::loops
