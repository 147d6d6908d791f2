# Writes the completion for bash.

function offer(what) {
    return "mapfile -t COMPREPLY < <(compgen " what " -- \"$word\")"
}

function offer_for(line,    value) {
    value = value_of(line)
    if (value == "choice") return offer("-W '" replaced(argument[line], "[|]", " ") "'")
    return value == "other" ? ":" : offer(value == "file" ? "-f" : "-d")
}

END {
    add_common_flags()
    for (line = 1; line <= n; line++) {
        pattern = replaced(names[line], " ", "|")
        if (kind[line] == "flag") {
            flags = flags " " names[line]
        } else if (kind[line] == "command") {
            commands = commands " " names[line]
            arguments = arguments "    " pattern ") " offer_for(line) " ;;\n"
        }
        if (kind[line] == "flag" && argument[line] != "") {
            valued = valued (valued != "" ? "|" : "") pattern
            values = values "    " pattern ") " offer_for(line) "; return ;;\n"
        }
    }
    completer = "_" replaced(program, "-", "_")
    print "# Made from `" program " --help`."
    print completer "() {"
    print "    local word=$2 before=$3 first='' i"
    print "    COMPREPLY=()"
    print "    for ((i = 1; i < COMP_CWORD; i++)); do"
    print "        case ${COMP_WORDS[i]} in"
    print "        " valued ") [[ ${COMP_WORDS[i + 1]} == = ]] || ((++i)) ;;"
    print "        =|:) ((++i)) ;; # Bash parts words at these."
    print "        -*) ;;"
    print "        *) first=${first:-${COMP_WORDS[i]}} ;;"
    print "        esac"
    print "    done"
    if (usage ~ /PROGRAM/) print "    [[ $first ]] && { " offer("-f") "; return; }"
    print "    [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}"
    print "    case $before in\n" values "    esac"
    print "    case $word in"
    print "    -*) " offer("-W '" substr(flags, 2) "'") "; return ;;"
    print "    esac"
    if (has_commands) {
        print "    case $first in"
        print "    '') " offer("-W '" substr(commands, 2) "'") " ;;\n" arguments "    esac"
    } else {
        print "    " offer(usage ~ /PROGRAM/ ? "-f" : "-W '" substr(flags, 2) "'")
    }
    print "}"
    print "complete -o filenames -F " completer " " program
}
