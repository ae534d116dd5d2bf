#include "schedules/lowering/Tile.h"

namespace onnxc::schedules {

Dims unite(const Dims &a, const Dims &b) {
  Dims result;
  std::ranges::set_union(a, b, std::back_inserter(result), {}, &Dim::id, &Dim::id);
  return result;
}

Dims without(const Dims &a, const Dims &b) {
  Dims result;
  std::ranges::set_difference(a, b, std::back_inserter(result), {}, &Dim::id, &Dim::id);
  return result;
}

void Point::set(const Dim &dim, int64_t position) {
  if (positions.size() <= dim.id)
    positions.resize(dim.id + 1);
  positions[dim.id] = position;
}

sym::Substitution Point::along(const Dims &dims) const {
  sym::Substitution values;
  for (const Dim &dim : dims)
    values.emplace(dim.symbol.name(), (*this)[dim]);
  return values;
}

std::vector<Point> pointsOf(const Dims &dims, const Point &origin) {
  std::vector<Point> points = {origin};
  for (const Dim &dim : dims) {
    std::vector<Point> finer;
    for (const Point &point : points)
      for (int64_t position = 0; position < dim.extent; ++position)
        finer.emplace_back(point).set(dim, position);
    points = std::move(finer);
  }
  return points;
}

mlir::Value Tile::at(const Point &point) const {
  int64_t index = 0;
  for (const Dim &dim : dims)
    index = index * dim.extent + point[dim];
  return values[index];
}

llvm::SmallVector<mlir::Value> Tile::over(const Dims &wider) const {
  return llvm::map_to_vector(pointsOf(wider), [&](const Point &point) { return at(point); });
}

} // namespace onnxc::schedules
