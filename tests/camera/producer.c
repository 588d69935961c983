/* A GenTL producer for tests. It is only a transport: register access uses one Unix socket connection and
 * images use another. The peer is device.py, which listens in this library's directory. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, UNIMPLEMENTED = -1003, IN_USE = -1004, ACCESS_DENIED = -1005 };
enum { INVALID = -1009, IO = -1010, TIMEOUT = -1011 };
enum { STRING = 1, INT32 = 5, UINT64 = 8, POINTER = 10, BOOL8 = 11, SIZE = 12 };
enum { HELLO, CLAIM, READ, WRITE, STREAM };
enum { UNQUEUED, QUEUED, FILLING, FILLED };
#define MAX_BUFFERS 1000

typedef struct { uint64_t id, width, height, format, padding, incomplete, leak_bytes, size; } Frame;
typedef struct { char *memory; size_t size; void *user; int state; uint64_t sequence; Frame frame; } Buffer;

static char system_, interface, device, remote, stream, event; /* their addresses are the handles */
static char library_directory[90], last_error[200];
static int is_initialised, omits_layout, control_fd = -1, stream_fd = -1;
static Buffer buffers[MAX_BUFFERS];
static uint64_t sequence_counter;
static pthread_t receiver_thread;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t buffer_filled = PTHREAD_COND_INITIALIZER;

/* A file in the library's directory enables the quirk of the same name. */
static int has_quirk(const char *name) {
    char path[200];
    sprintf(path, "%s/%s", library_directory, name);
    return !access(path, F_OK);
}

/* Device protocol */

static int receive_bytes(int socket_fd, void *destination, size_t size) {
    return !size || recv(socket_fd, destination, size, MSG_WAITALL) == size;
}

static int send_request(int socket_fd, uint64_t command, uint64_t address, void *data, uint64_t size) {
    uint64_t request[] = {command, address, size};
    struct { int64_t code; char text[sizeof last_error]; } reply;
    strcpy(last_error, "no reply from the camera");
    if (send(socket_fd, request, sizeof request, MSG_NOSIGNAL) < 0) return IO;
    if (command == WRITE && send(socket_fd, data, size, MSG_NOSIGNAL) < 0) return IO;
    if (!receive_bytes(socket_fd, &reply, sizeof reply)) return IO;
    strcpy(last_error, reply.text);
    return reply.code ? reply.code : command != READ || receive_bytes(socket_fd, data, size) ? OK : IO;
}

static void close_socket(int *socket_fd) { close(*socket_fd); *socket_fd = -1; }

static int connect_socket(int *socket_fd, uint64_t command) {
    struct sockaddr_un address = {AF_UNIX};
    sprintf(address.sun_path, "%s/device.sock", library_directory);
    *socket_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int code = connect(*socket_fd, (struct sockaddr *)&address, sizeof address)
        ? IO : send_request(*socket_fd, command, 0, 0, 0);
    if (code) close_socket(socket_fd);
    return code;
}

static Buffer *find_oldest_buffer(int state) {
    Buffer *found = NULL;
    for (Buffer *buffer = buffers; buffer < buffers + MAX_BUFFERS && buffer->memory; buffer++)
        if (buffer->state == state && (!found || buffer->sequence < found->sequence)) found = buffer;
    return found;
}

static Buffer *set_buffer_state(Buffer *buffer, int state) {
    if (buffer) buffer->state = state, buffer->sequence = ++sequence_counter;
    return buffer;
}

static void *receive_frames(void *unused) {
    static void *volatile leaked;
    for (Frame frame; receive_bytes(stream_fd, &frame, sizeof frame);) {
        if (frame.leak_bytes) leaked = malloc(frame.leak_bytes);
        pthread_mutex_lock(&lock);
        Buffer *buffer = find_oldest_buffer(QUEUED);
        buffer = set_buffer_state(buffer && buffer->size >= frame.size ? buffer : NULL, FILLING);
        pthread_mutex_unlock(&lock);
        char *destination = buffer ? buffer->memory : malloc(frame.size); /* dropped if no buffer is queued */
        frame.incomplete |= !receive_bytes(stream_fd, destination, frame.size);
        if (!buffer) { free(destination); continue; }
        pthread_mutex_lock(&lock);
        set_buffer_state(buffer, FILLED)->frame = frame;
        pthread_cond_signal(&buffer_filled);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

/* GetInfo replies */

#define INFO int32_t command, int32_t *type, void *out, size_t *size
#define TEXT(value) copy_info(STRING, value, strlen(value) + 1, type, out, size)
#define VALUE(type_code, c_type, value) copy_info(type_code, &(c_type){value}, sizeof(c_type), type, out, size)
#define COUNT(value) VALUE(SIZE, size_t, value)
#define FLAG(value) VALUE(BOOL8, uint8_t, value)

static int copy_info(int type_code, const void *value, size_t length, int32_t *type, void *out, size_t *size) {
    if (type) *type = type_code;
    if (out) memcpy(out, value, length);
    *size = length;
    return OK;
}

static int copy_string(const char *value, char *out, size_t *size) { int32_t *type = NULL; return TEXT(value); }

/* The library and its ports */

int GCInitLib(void) {
    Dl_info self;
    dladdr(GCInitLib, &self);
    int length = strrchr(self.dli_fname, '/') - self.dli_fname;
    snprintf(library_directory, sizeof library_directory, "%.*s", length, self.dli_fname);
    return is_initialised ? IN_USE : (is_initialised = 1, OK);
}
int GCCloseLib(void) { return is_initialised = 0; }
int GCGetInfo(INFO) { return command < 8 ? TEXT("Test") : UNIMPLEMENTED; }
int GCGetLastError(int32_t *code, char *out, size_t *size) {
    *code = IO; return copy_string(has_quirk("gbk-errors") ? "\xb4\xed\xce\xf3" : last_error, out, size);
}
int GCGetPortInfo(void *port, INFO) {
    return command < 5 || command > 10 ? TEXT("Device") : FLAG(command != 6 && command < 9);
}
int GCGetNumPortURLs(void *port, uint32_t *count) { *count = 1; return OK; }
int GCGetPortURLInfo(void *port, uint32_t index, INFO) {
    char url[200];
    if (port == &device && has_quirk("no-module-xml")) return UNIMPLEMENTED;
    sprintf(url, "file://%s/%s.xml", library_directory, port == &remote ? "camera" : "module");
    return command == 0 ? TEXT(url) : UNIMPLEMENTED;
}
int GCReadPort(void *port, uint64_t address, void *out, size_t *size) {
    return send_request(control_fd, READ, address, out, *size);
}
int GCWritePort(void *port, uint64_t address, void *in, size_t *size) {
    return send_request(control_fd, WRITE, address, in, *size);
}

/* System, interface and device */

int TLOpen(void **out) { *out = &system_; return OK; }
int TLClose(void *self) { return OK; }
int TLUpdateInterfaceList(void *self, uint8_t *changed, uint64_t timeout) { return OK; }
int TLGetNumInterfaces(void *self, uint32_t *count) { *count = 1; return OK; }
int TLGetInterfaceID(void *self, uint32_t index, char *out, size_t *size) {
    return copy_string("interface", out, size);
}
int TLOpenInterface(void *self, const char *id, void **out) {
    *out = &interface;
    return has_quirk("no-permission") ? (strcpy(last_error, "permission denied"), ACCESS_DENIED) : OK;
}
int IFClose(void *self) { return OK; }
int IFGetInfo(void *self, INFO) { return TEXT("interface"); }
int IFUpdateDeviceList(void *self, uint8_t *changed, uint64_t timeout) { return OK; }
int IFGetNumDevices(void *self, uint32_t *count) {
    int socket_fd;
    if ((*count = connect_socket(&socket_fd, HELLO) == OK)) close_socket(&socket_fd);
    return OK;
}
int IFGetDeviceID(void *self, uint32_t index, char *out, size_t *size) { return copy_string("camera", out, size); }
int DevGetInfo(void *self, INFO) {
    const char *info_strings[] = {"camera", "linesvc", "Test camera", "Custom", "Test camera", NULL, "", "0042", "1"};
    return command == 5 ? VALUE(INT32, int32_t, 1) : command < 9 ? TEXT(info_strings[command]) : UNIMPLEMENTED;
}
int IFGetDeviceInfo(void *self, const char *id, INFO) { return DevGetInfo(self, command, type, out, size); }
int IFOpenDevice(void *self, const char *id, int32_t access, void **out) {
    *out = &device; return connect_socket(&control_fd, CLAIM);
}
int DevClose(void *self) { close_socket(&control_fd); return OK; }
int DevGetPort(void *self, void **out) { *out = &remote; return OK; }
int DevGetNumDataStreams(void *self, uint32_t *count) { *count = 1; return OK; }
int DevGetDataStreamID(void *self, uint32_t index, char *out, size_t *size) {
    return copy_string("stream", out, size);
}
int DevOpenDataStream(void *self, const char *id, void **out) { *out = &stream; return OK; }

/* The stream and its buffers */

int DSStartAcquisition(void *self, int32_t flags, uint64_t count) {
    omits_layout = has_quirk("no-buffer-layout");
    return connect_socket(&stream_fd, STREAM) ?: pthread_create(&receiver_thread, NULL, receive_frames, NULL);
}
int DSStopAcquisition(void *self, int32_t flags) {
    if (stream_fd < 0) return OK;
    shutdown(stream_fd, SHUT_RDWR);
    pthread_join(receiver_thread, NULL);
    close_socket(&stream_fd);
    return OK;
}
int DSFlushQueue(void *self, int32_t operation) {
    DSStopAcquisition(self, 0);
    for (int n = 0; n < MAX_BUFFERS; n++) buffers[n].state = UNQUEUED;
    return OK;
}
int DSClose(void *self) { DSStopAcquisition(self, 0); memset(buffers, 0, sizeof buffers); return OK; }
int DSGetInfo(void *self, INFO) {
    return command == 0 || command == 10 ? TEXT("Custom") : command == 9 ? FLAG(0) : command == 12 ? COUNT(1) : UNIMPLEMENTED;
}
int DSAnnounceBuffer(void *self, void *memory, size_t size, void *user, void **out) {
    Buffer *buffer = buffers;
    while (buffer->memory) buffer++;
    *buffer = (Buffer){memory, size, user};
    *out = buffer;
    return OK;
}
int DSRevokeBuffer(void *self, Buffer *buffer, void **memory, void **user) {
    if (memory) *memory = buffer->memory;
    if (user) *user = buffer->user;
    buffer->memory = NULL;
    return OK;
}
int DSQueueBuffer(void *self, Buffer *buffer) {
    if (!buffer->memory || buffer->state != UNQUEUED) return INVALID;
    memset(buffer->memory, 0xEE, buffer->size < 4096 ? buffer->size : 4096); /* exposes stale views */
    pthread_mutex_lock(&lock);
    set_buffer_state(buffer, QUEUED);
    pthread_mutex_unlock(&lock);
    return OK;
}
int DSGetBufferInfo(void *self, Buffer *buffer, INFO) {
    if ((command == 10 || command == 11 || command == 20) && omits_layout) return UNIMPLEMENTED;
    switch (command) {
    case 0: return VALUE(POINTER, void *, buffer->memory);
    case 1: return COUNT(buffer->size);
    case 2: return VALUE(POINTER, void *, buffer->user);
    case 7: return FLAG(buffer->frame.incomplete);
    case 9: return COUNT(buffer->frame.size);
    case 10: return COUNT(buffer->frame.width);
    case 11: return COUNT(buffer->frame.height);
    case 14: return COUNT(buffer->frame.padding);
    case 16: return VALUE(UINT64, uint64_t, buffer->frame.id);
    case 19: return COUNT(1);
    case 20: return VALUE(UINT64, uint64_t, buffer->frame.format);
    }
    return UNIMPLEMENTED;
}

/* The only event: new buffer */

int GCRegisterEvent(void *self, int32_t type_code, void **out) {
    *out = &event; return type_code == 1 ? OK : UNIMPLEMENTED;
}
int GCUnregisterEvent(void *self, int32_t type_code) { return OK; }
int EventFlush(void *self) { return OK; }
int EventGetInfo(void *self, INFO) { return command == 0 ? VALUE(INT32, int32_t, 1) : COUNT(2 * sizeof(void *)); }
int EventGetData(void *self, void **out, size_t *size, uint64_t milliseconds) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    uint64_t nanoseconds = deadline.tv_nsec + milliseconds * 1000000;
    deadline = (struct timespec){deadline.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_mutex_lock(&lock);
    while (!find_oldest_buffer(FILLED) && !pthread_cond_timedwait(&buffer_filled, &lock, &deadline)) continue;
    Buffer *buffer = set_buffer_state(find_oldest_buffer(FILLED), UNQUEUED);
    pthread_mutex_unlock(&lock);
    if (buffer) out[0] = buffer, out[1] = buffer->user;
    return buffer ? OK : TIMEOUT;
}

/* The binding resolves these symbols, but does not need them. */
#define STUB(function) int function(void) { return UNIMPLEMENTED; }
STUB(GCGetPortURL) STUB(GCReadPortStacked) STUB(GCWritePortStacked) STUB(EventGetDataInfo) STUB(EventKill)
STUB(TLGetInfo) STUB(TLGetInterfaceInfo) STUB(IFGetParentTL) STUB(DevGetParentIF) STUB(DSGetParentDev)
STUB(DSAllocAndAnnounceBuffer) STUB(DSGetBufferID) STUB(DSGetBufferChunkData) STUB(DSGetNumBufferParts)
STUB(DSGetBufferPartInfo) STUB(DSAnnounceCompositeBuffer) STUB(DSGetNumFlows) STUB(DSGetFlowInfo)
STUB(DSGetNumBufferSegments) STUB(DSGetBufferSegmentInfo)
