// For shaders that work on matrices of one shape and use.
layout(constant_id = 1) const uint ROWS = 8;
layout(constant_id = 2) const uint COLUMNS = 8;
layout(constant_id = 10) const int USE = gl_MatrixUseAccumulator;
const uint TILE = ROWS * COLUMNS;

#ifndef SCOPE
#define SCOPE gl_ScopeSubgroup
#endif

#define MATRIX(type) coopmat<type, SCOPE, ROWS, COLUMNS, USE>
#define LOAD(matrix, tiles, index) coopMatLoad(matrix, tiles, (index) * TILE, COLUMNS, ROW_MAJOR)
#define STORE(matrix, tiles, index) coopMatStore(matrix, tiles, (index) * TILE, COLUMNS, ROW_MAJOR)
