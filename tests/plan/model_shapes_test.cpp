#include "plan/model_shapes.hpp"

#include <gmock/gmock.h>

#include "plan/tiny_model.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

std::vector<TensorType> inputs_of(i64 x_rows, i64 y_rows, i64 columns = 8) {
  return {{DataType::f32, {x_rows, columns}}, {DataType::f32, {y_rows, 8}}};
}

TEST(ModelShapes, GiveTheOutputsAndTheNearestProfile) {
  const ModelShapes shapes(tiny_ranged_model());
  for (const auto& [rows, profile] : {std::pair(2, 0U), {6, 1U}, {8, 1U}}) {
    const RunSizes sizes = shapes.sizes_for(inputs_of(rows, rows));
    EXPECT_EQ(shapes.output_at(0, sizes).shape, (Shape{2 * rows, 8}));
    EXPECT_EQ(shapes.profile_for(sizes), profile);
    EXPECT_EQ(at_sizes(tiny_ranged_model(), sizes).steps.at(1).buffers.at(tensor_buffer(2)).offset, 32 * rows);
  }
}

TEST(ModelShapes, AStepRunsItsCheapestChoice) {
  for (const auto& [rows, params] : {std::pair(2, "maps=0"), {6, "rows=1"}, {8, "maps=0"}}) {
    const ModelPlan fixed = at_sizes(tiny_model_with_choices(), {{"s0", rows}});
    EXPECT_EQ(fixed.kernels.at(fixed.steps.at(1).kernel).params, params) << rows;
    EXPECT_TRUE(fixed.steps[1].choices.empty());
  }
}

TEST(ModelShapes, NameTheInputTheAxisAndTheRange) {
  const ModelShapes shapes(tiny_ranged_model());
  const auto refusal = [&](const std::vector<TensorType>& types) { return error_of([&] { shapes.sizes_for(types); }); };
  EXPECT_EQ(refusal(inputs_of(10, 10)), "axis 0 of input 'x' is 10, and this engine takes 2 to 8 there");
  EXPECT_THAT(refusal(inputs_of(5, 5)), testing::EndsWith("cannot take every size between. The nearest are 4 and 6"));
  EXPECT_EQ(refusal(inputs_of(4, 6)), "axis 0 of input 'y' is 6, and must equal axis 0 of input 'x', which is 4");
  EXPECT_EQ(refusal(inputs_of(4, 4, 9)), "axis 1 of input 'x' is 9, and this engine takes only 8 there");
}

TEST(ModelShapes, TakeAZeroOnlyIfEveryOutputIsThenEmpty) {
  ModelPlan plan = tiny_ranged_model();
  const ModelShapes shapes(plan);
  EXPECT_TRUE(is_empty_run(shapes.sizes_for(inputs_of(0, 0))));
  plan.varying.output_shapes[0][0] = Dim::named("s0") + 2;
  EXPECT_THROW(ModelShapes(plan).sizes_for(inputs_of(0, 0)), BadInput);
}

}  // namespace
}  // namespace convtune
