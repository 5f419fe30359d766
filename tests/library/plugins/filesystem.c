// The scheme shelf:// over the folder ROOT. Each file that is opened for reading is noted in ROOT.log, and writing to
// a file with "full" in its name fails. -DABI=N claims another version of the interface.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tensorflow/c/experimental/filesystem/filesystem_interface.h"

#define DESCRIPTOR(file) ((int)(intptr_t)(file)->plugin_file)

static bool report(bool succeeded, TF_Status* status) {
  if (succeeded) TF_SetStatus(status, TF_OK, "");
  else TF_SetStatus(status, errno == ENOENT || errno == ENOTDIR ? TF_NOT_FOUND : TF_RESOURCE_EXHAUSTED, strerror(errno));
  return succeeded;
}

static char* translate(const TF_Filesystem*, const char* url) {
  char* path = (char*)malloc(strlen(ROOT) + strlen(url));
  sprintf(path, "%s/%s", ROOT, url + strlen("shelf://"));
  return path;
}

static void open_to_read(const TF_Filesystem*, const char* path, TF_RandomAccessFile* file, TF_Status* status) {
  file->plugin_file = (void*)(intptr_t)open(path, O_RDONLY);
  if (!report(DESCRIPTOR(file) >= 0, status)) return;
  FILE* log = fopen(ROOT ".log", "a");
  fprintf(log, "%s\n", path + strlen(ROOT) + 1);
  fclose(log);
}

static int64_t read_at(const TF_RandomAccessFile* file, uint64_t offset, size_t size, char* into, TF_Status* status) {
  ssize_t count = pread(DESCRIPTOR(file), into, size, offset);
  if (report(count >= 0, status) && (size_t)count < size) TF_SetStatus(status, TF_OUT_OF_RANGE, "end of file");
  return count;
}

static void open_to_write(const TF_Filesystem*, const char* path, TF_WritableFile* file, TF_Status* status) {
  int access = strstr(strrchr(path, '/'), "full") ? O_RDONLY : O_WRONLY;
  file->plugin_file = (void*)(intptr_t)open(path, access | O_CREAT | O_TRUNC, 0666);
  report(DESCRIPTOR(file) >= 0, status);
}

static void append(const TF_WritableFile* file, const char* data, size_t size, TF_Status* status) {
  if (write(DESCRIPTOR(file), data, size) == (ssize_t)size) TF_SetStatus(status, TF_OK, "");
  else TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "the shelf is full");
}

static void describe(const TF_Filesystem*, const char* path, TF_FileStatistics* into, TF_Status* status) {
  struct stat found;
  if (!report(stat(path, &found) == 0, status)) return;
  into->length = found.st_size;
  into->mtime_nsec = (int64_t)found.st_mtime * 1000000000;
  into->is_directory = S_ISDIR(found.st_mode);
}

static int children(const TF_Filesystem*, const char* path, char*** names, TF_Status* status) {
  struct dirent** entries;
  int count = scandir(path, &entries, NULL, NULL), kept = 0;
  if (!report(count >= 0, status)) return -1;
  *names = (char**)calloc(count, sizeof(char*));
  for (int at = 0; at < count; free(entries[at++]))
    if (entries[at]->d_name[0] != '.') (*names)[kept++] = strdup(entries[at]->d_name);
  free(entries);
  return kept;
}

static void exists(const TF_Filesystem*, const char* path, TF_Status* status) {
  report(access(path, F_OK) == 0, status);
}
static void make_folder(const TF_Filesystem*, const char* path, TF_Status* status) {
  report(mkdir(path, 0777) == 0, status);
}
static void remove_file(const TF_Filesystem*, const char* path, TF_Status* status) {
  report(unlink(path) == 0, status);
}
static void start(TF_Filesystem*, TF_Status* status) { TF_SetStatus(status, TF_OK, ""); }
static void finish(TF_Filesystem*) {}
static void finish_reading(TF_RandomAccessFile* file) { close(DESCRIPTOR(file)); }
static void finish_writing(TF_WritableFile* file) { close(DESCRIPTOR(file)); }
static void close_written(const TF_WritableFile*, TF_Status* status) { TF_SetStatus(status, TF_OK, ""); }

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  info->plugin_memory_allocate = malloc;
  info->plugin_memory_free = free;
  info->num_schemes = 1;
  TF_FilesystemPluginOps* ops = info->ops = (TF_FilesystemPluginOps*)calloc(1, sizeof *ops);
  TF_SetFilesystemVersionMetadata(ops);
#ifdef ABI
  ops->filesystem_ops_abi = ABI;
#endif
  ops->scheme = strdup("shelf");

  TF_RandomAccessFileOps* reading = ops->random_access_file_ops = (TF_RandomAccessFileOps*)calloc(1, sizeof *reading);
  reading->cleanup = finish_reading;
  reading->read = read_at;

  TF_WritableFileOps* writing = ops->writable_file_ops = (TF_WritableFileOps*)calloc(1, sizeof *writing);
  writing->cleanup = finish_writing;
  writing->append = append;
  writing->close = close_written;

  TF_FilesystemOps* system = ops->filesystem_ops = (TF_FilesystemOps*)calloc(1, sizeof *system);
  system->init = start;
  system->cleanup = finish;
  system->translate_name = translate;
  system->new_random_access_file = open_to_read;
  system->new_writable_file = open_to_write;
  system->stat = describe;
  system->path_exists = exists;
  system->get_children = children;
  system->create_dir = make_folder;
  system->delete_file = remove_file;
}
