// `burner` burns MILLISECONDS of CPU time. `burner serve` does so for each `burner ask`, and `burner fork` has a child
// do it. `burner ready` only connects, and `burner quit` ends it. The socket is in the current folder.
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void burn(int milliseconds) {
    for (clock_t end = clock() + milliseconds * 1000; clock() < end;) {}
}

int main(int count, char **words) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int own = socket(AF_UNIX, SOCK_STREAM, 0);
    char byte = count > 1 ? words[1][0] : 0;
    if (count == 1) {
        burn(MILLISECONDS);
        return puts("done") < 0;
    }
    if (strchr("raq", byte)) {
        if (connect(own, (void *)&address, sizeof address)) return 1;
        if (byte == 'r') return 0;
        if (byte == 'q') return write(own, &byte, 1) != 1;
        burn(30);
        usleep(50000);
        return write(own, &byte, 1) != 1 || read(own, &byte, 1) != 1 || puts("answered") < 0;
    }
    burn(30);
    unlink("socket");
    if (bind(own, (void *)&address, sizeof address) || listen(own, 9)) return 1;
    for (int client; (client = accept(own, 0, 0)) >= 0; close(client)) {
        if (read(client, &byte, 1) != 1) continue;
        if (byte == 'q') return 0;
        if (words[1][0] == 's') burn(MILLISECONDS);
        else if (fork()) wait(0);
        else burn(MILLISECONDS), _exit(0);
        if (write(client, &byte, 1) != 1) return 1;
    }
}
