/* Parses PMI-1 requests. */
#include "run/mpi/pmi.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

static const char *const COMMANDS[] = {
    [PMI_INIT] = "init",
    [PMI_GET_MAXES] = "get_maxes",
    [PMI_GET_APPNUM] = "get_appnum",
    [PMI_GET_MY_KVSNAME] = "get_my_kvsname",
    [PMI_GET_UNIVERSE_SIZE] = "get_universe_size",
    [PMI_PUT] = "put",
    [PMI_GET] = "get",
    [PMI_BARRIER_IN] = "barrier_in",
    [PMI_FINALIZE] = "finalize",
    [PMI_ABORT] = "abort",
    [PMI_PUBLISH_NAME] = "publish_name",
    [PMI_UNPUBLISH_NAME] = "unpublish_name",
    [PMI_LOOKUP_NAME] = "lookup_name",
};

/* What follows `name`, which ends in "=", or NULL if the word starts otherwise. */
static const char *value_of(const char *word, const char *name)
{
    return strncmp(word, name, strlen(name)) == 0 ? word + strlen(name) : NULL;
}

static void read_string(const char *word, const char *name, const char **string)
{
    const char *value = value_of(word, name);
    *string = value != NULL ? value : *string;
}

static void read_number(const char *word, const char *name, int *number)
{
    const char *value = value_of(word, name);
    *number = value != NULL ? (int)strtol(value, NULL, 10) : *number;
}

/* Words that it does not know are skipped, since each library adds some. */
static enum pmi_result parse_request(char *line, struct pmi_request *request)
{
    const char *command = "";
    *request = (struct pmi_request){0};
    while (line != NULL && request->value == NULL) {
        /* The value takes the rest, spaces included. */
        read_string(line, "value=", &request->value);
        const char *word = request->value == NULL ? strsep(&line, " \t") : "";
        read_string(word, "cmd=", &command);
        read_string(word, "key=", &request->key);
        read_number(word, "pmi_version=", &request->version);
        read_number(word, "exitcode=", &request->exit_code);
    }
    size_t i = 0;
    while (i < LENGTH(COMMANDS) && strcmp(COMMANDS[i], command) != 0) {
        i++;
    }
    if (i == LENGTH(COMMANDS) || ((i == PMI_PUT || i == PMI_GET) && request->key == NULL) ||
        (i == PMI_PUT && request->value == NULL)) {
        return PMI_MALFORMED;
    }
    request->command = (enum pmi_command)i;
    return (request->key != NULL && strlen(request->key) >= PMI_KEY_SIZE) ||
                   (request->value != NULL && strlen(request->value) >= PMI_VALUE_SIZE)
               ? PMI_TOO_LONG
               : PMI_READY;
}

static enum pmi_result parse_spawn(struct pmi_reader *reader, struct pmi_request *request)
{
    read_number(reader->line, "totspawns=", &reader->spawns);
    read_number(reader->line, "spawnssofar=", &reader->spawns_so_far);
    reader->in_spawn = strcmp(reader->line, "endcmd") != 0;
    *request = (struct pmi_request){.command = PMI_SPAWN};
    return reader->in_spawn || reader->spawns_so_far < reader->spawns ? PMI_NEEDS_MORE : PMI_READY;
}

enum pmi_result pmi_read(struct pmi_reader *reader, struct frame *input,
                         struct pmi_request *request)
{
    enum pmi_result result = PMI_NEEDS_MORE;
    while (result == PMI_NEEDS_MORE && input->size > 0) {
        char next = (char)*frame_take(input, 1);
        if (next == '\n') {
            reader->line[reader->length] = '\0';
            reader->length = 0;
            result = reader->in_spawn || value_of(reader->line, "mcmd=spawn") != NULL
                         ? parse_spawn(reader, request)
                         : parse_request(reader->line, request);
        } else if (next == '\0') {
            result = PMI_MALFORMED;
        } else if (reader->length == PMI_LINE_SIZE - 1) {
            result = PMI_TOO_LONG;
        } else {
            reader->line[reader->length++] = next;
        }
    }
    return result;
}
