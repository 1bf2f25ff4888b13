# Turns the records of read_help.awk into a man page. Variables: page, version, related.
function roff(text,    result, at, letter) {
    for (at = 1; at <= length(text); at++) {
        letter = substr(text, at, 1)
        result = result (letter in escapes ? escapes[letter] : letter)
    }
    return "\\&" result
}

function section(title) {
    if (title != current) {
        print (current == "EXAMPLES" ? ".fi\n" : "") ".SH " title (title == "EXAMPLES" ? "\n.nf" : "")
    }
    current = title
}

BEGIN {
    FS = "\t"
    escapes["\\"] = "\\e"
    escapes["-"] = "\\-"
    escapes["'"] = "\\(aq"
    escapes["`"] = "\\(ga"
    escapes["~"] = "\\(ti"
    print ".TH " toupper(page) " 1 \"\" \"rdv " version "\" \"User Commands\"\n.nh\n.ad l"
}
$1 == "about" { section("NAME"); print page " \\- " roff($2) }
$1 == "usage" { section("SYNOPSIS"); print roff($2) }
$1 == "argument" { section("ARGUMENTS"); print ".TP\n\\fI" roff($2) "\\fR\n" roff($3) }
$1 == "command" { section("COMMANDS"); print ".TP\n\\fB" roff(page "-" $2) "\\fR(1)\n" roff($3) }
$1 == "option" {
    section("OPTIONS")
    gsub(/,/, ", ", $2)
    print ".TP\n\\fB" roff($2) "\\fR" ($3 == "" ? "" : " \\fI" roff($3) "\\fR") "\n" roff($4)
}
$1 == "example" { section("EXAMPLES"); print roff($2) }
END {
    section("SEE ALSO")
    print roff(related)
}
