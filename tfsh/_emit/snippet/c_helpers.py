"""The fixed parts of the C programs of `snippet`. A program gets only those that it calls."""

CHECK = r"""
static TF_Status *status;

static void check(const char *doing) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s: %s\n", doing, TF_Message(status));
  exit(1);
}

/* TensorFlow crashes on a null operation, so every look-up is checked. */
static TF_Operation *operation(TF_Graph *graph, const char *name) {
  TF_Operation *found = TF_GraphOperationByName(graph, name);
  if (found) return found;
  fprintf(stderr, "the graph has no node named %s\n", name);
  exit(1);
}
"""

READ_FILE = r"""
/* The caller frees it. There is room for `spare` more bytes after the content. */
static unsigned char *read_file(const char *path, size_t *size, size_t spare) {
  FILE *file = fopen(path, "rb");
  long length = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  unsigned char *data = length < 0 ? NULL : (unsigned char *)malloc((size_t)length + spare + 1);
  *size = (size_t)length;
  if (!data || fseek(file, 0, SEEK_SET) != 0 || fread(data, 1, *size, file) != *size) {
    perror(path);
    exit(1);
  }
  fclose(file);
  return data;
}
"""

KEEP_FIELD = r"""
static uint64_t varint(const unsigned char *data, size_t size, size_t *at) {
  uint64_t value = 0;
  for (int shift = 0; *at < size && shift < 64; shift += 7) {
    value |= (uint64_t)(data[*at] & 0x7f) << shift;
    if (data[(*at)++] < 0x80) break;
  }
  return value;
}

/* Cut a protobuf message down to its field `number`, skipping the first `skip` of those. */
static void keep_field(unsigned char *data, size_t *size, uint64_t number, int skip) {
  for (size_t at = 0; at < *size;) {
    uint64_t tag = varint(data, *size, &at), length = varint(data, *size, &at);
    if ((tag & 7) == 0) continue;
    if ((tag & 7) != 2 || length > *size - at) break;
    if (tag >> 3 == number && skip-- == 0) {
      memmove(data, data + at, length);
      *size = length;
      return;
    }
    at += length;
  }
  fprintf(stderr, "the model's file holds no graph\n");
  exit(1);
}
"""

ALLOCATE = r"""
static TF_Tensor *allocate(TF_DataType type, const int64_t *dims, int rank, size_t size) {
  for (int at = 0; at < rank; at++) size *= (size_t)dims[at];
  TF_Tensor *tensor = TF_AllocateTensor(type, dims, rank, size);
  if (tensor && (size == 0 || TF_TensorData(tensor))) return tensor;
  fprintf(stderr, "cannot allocate %zu bytes\n", size);
  exit(1);
}
"""

NUMBERS = r"""
/* A tensor of the `size` bytes of `values`, in row-major order, repeated until it is full. */
static TF_Tensor *numbers(TF_DataType type, const int64_t *dims, int rank, const void *values, size_t size) {
  TF_Tensor *tensor = allocate(type, dims, rank, TF_DataTypeSize(type));
  for (size_t at = 0, total = TF_TensorByteSize(tensor); at < total; at += size)
    memcpy((char *)TF_TensorData(tensor) + at, values, size < total - at ? size : total - at);
  return tensor;
}
"""

STRINGS = r"""
typedef struct { const char *data; size_t size; } Text;
#define TEXT(literal) {literal, sizeof literal - 1}

/* A tensor of `values`, repeated until it is full. It owns its strings: never TF_StringDealloc them. */
static TF_Tensor *strings(const int64_t *dims, int rank, const Text *values, size_t count) {
  TF_Tensor *tensor = allocate(TF_STRING, dims, rank, sizeof(TF_TString));
  TF_TString *items = (TF_TString *)TF_TensorData(tensor);
  for (size_t at = 0; at < (size_t)TF_TensorElementCount(tensor); at++) {
    TF_StringInit(&items[at]);
    TF_StringCopy(&items[at], values[at % count].data, values[at % count].size);
  }
  return tensor;
}
"""

PRINT = r"""
static double from_half(uint16_t bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = exponent ? (1024.0 + fraction) * (1u << (exponent - 1)) : fraction;
  size = exponent < 31 ? size / (1 << 24) : fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

static void print_value(TF_DataType type, const void *data, size_t at) {
  switch (type) {
    case TF_FLOAT: printf("%.9g", ((const float *)data)[at]); break;
    case TF_DOUBLE: printf("%.17g", ((const double *)data)[at]); break;
    case TF_HALF: printf("%.9g", from_half(((const uint16_t *)data)[at])); break;
    case TF_BOOL: printf("%s", ((const uint8_t *)data)[at] ? "true" : "false"); break;
    case TF_INT8: case TF_QINT8: printf("%d", ((const int8_t *)data)[at]); break;
    case TF_UINT8: case TF_QUINT8: printf("%d", ((const uint8_t *)data)[at]); break;
    case TF_INT16: case TF_QINT16: printf("%d", ((const int16_t *)data)[at]); break;
    case TF_UINT16: case TF_QUINT16: printf("%d", ((const uint16_t *)data)[at]); break;
    case TF_INT32: case TF_QINT32: printf("%" PRId32, ((const int32_t *)data)[at]); break;
    case TF_UINT32: printf("%" PRIu32, ((const uint32_t *)data)[at]); break;
    case TF_INT64: printf("%" PRId64, ((const int64_t *)data)[at]); break;
    case TF_UINT64: printf("%" PRIu64, ((const uint64_t *)data)[at]); break;
    case TF_COMPLEX64: printf("%.9g%+.9gj", ((const float *)data)[2 * at], ((const float *)data)[2 * at + 1]); break;
    case TF_COMPLEX128:
      printf("%.17g%+.17gj", ((const double *)data)[2 * at], ((const double *)data)[2 * at + 1]);
      break;
    case TF_BFLOAT16: {
      uint32_t bits = (uint32_t)((const uint16_t *)data)[at] << 16;
      float value;
      memcpy(&value, &bits, sizeof value);
      printf("%.9g", value);
      break;
    }
    case TF_STRING: {
      const TF_TString *item = (const TF_TString *)data + at;
      const unsigned char *text = (const unsigned char *)TF_StringGetDataPointer(item);
      putchar('"');
      for (size_t i = 0; i < TF_StringGetSize(item); i++)
        printf(text[i] < 32 || text[i] > 126 || text[i] == '"' || text[i] == '\\' ? "\\x%02x" : "%c", text[i]);
      putchar('"');
      break;
    }
    case TF_RESOURCE: case TF_VARIANT: printf("opaque"); break;
    default: printf("0x%02x", ((const uint8_t *)data)[at]); /* the bits of a type that is a byte or less */
  }
}

/* One line: the name, the shape, and the values in row-major order. */
static void print(const char *name, const TF_Tensor *tensor) {
  printf("%s [", name);
  for (int at = 0; at < TF_NumDims(tensor); at++) printf(at ? ",%" PRId64 : "%" PRId64, TF_Dim(tensor, at));
  putchar(']');
  for (size_t at = 0; at < (size_t)TF_TensorElementCount(tensor); at++) {
    putchar(' ');
    print_value(TF_TensorType(tensor), TF_TensorData(tensor), at);
  }
  putchar('\n');
}
"""
