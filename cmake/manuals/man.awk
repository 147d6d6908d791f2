# Writes a manual page. Takes `version`, `date`, `section` and `purpose`.

function roff(text) {
    return "\\&" escaped(text, "-")
}

END {
    print ".TH " toupper(program) " " section " " date " \"Muster " version "\" \"Muster Manual\""
    print ".SH NAME\n" program " \\- " purpose
    print ".SH SYNOPSIS\n.B " program "\n" roff(usage)
    print ".SH DESCRIPTION"
    for (line = 1; line <= n; line++) {
        if (kind[line] == "heading") {
            print ".SH \"" toupper(words[line]) "\""
            headed = 1
        } else if (kind[line] == "text") {
            if (listing) print ".SH NOTES"
            else if (line > 2 && kind[line - 1] == "blank") print ".PP"
            listing = 0
            print roff(words[line])
        } else if (kind[line] != "blank") {
            if (!headed) print ".SH FLAGS"
            headed = listing = 1
            print ".TP\n\\fB" roff(replaced(names[line], " ", ", ")) "\\fR" roff(optional[line]) \
                (argument[line] != "" ? " \\fI" roff(argument[line]) "\\fR" : "")
            print roff(words[line])
        }
    }
    print ".SH SEE ALSO"
    count = split("muster-run 1 musterd 8 storectl 1", pages)
    for (i = 1; i < count; i += 2) {
        if (pages[i] != program) print ".BR " pages[i] " (" pages[i + 1] ")" (listed++ ? "" : ",")
    }
}
