# Turns a command's --help into records, one a line, with tabs between their fields:
#   about TEXT | usage TEXT | command NAME TEXT | argument NAME TEXT | option NAMES VALUE TEXT | example TEXT
function trimmed(text) {
    sub(/^ +/, "", text)
    sub(/ +$/, "", text)
    return text
}

function finish_entry(    name, value) {
    if (entry == "") {
        return
    }
    if (gsub(/ REQUIRED/, "", entry)) {
        help = help " (required)"
    }
    gsub(/, +/, ",", entry)
    name = value = entry
    sub(/ .*/, "", name)
    value = trimmed(substr(value, length(name) + 1))
    sub(/ *\.\.\.$/, "", value)
    print kind "\t" name (kind == "option" ? "\t" value : "") "\t" trimmed(help)
    entry = help = ""
}

/^ *$/ { next }
# Newer CLI11s leave out the word "Usage".
kind == "" && / \[OPTIONS\]/ { sub(/^Usage: /, ""); print "usage\t" $0; kind = "none"; next }
/^[A-Za-z]+: *$/ {
    finish_entry()
    heading = tolower($1)
    kind = heading ~ /^option/ ? "option" : heading ~ /^positional/ ? "argument" : heading ~ /^example/ ? "example" : "command"
    next
}
kind == "" { print "about\t" trimmed($0); next }
kind == "example" { print "example\t" trimmed($0); next }
# An entry's text starts in this column, on the same line if there is room.
substr($0, 1, 30) ~ /^ *$/ { help = help " " trimmed($0); next }
{
    finish_entry()
    has_text = substr($0, 32, 1) == " " && length($0) > 32 && substr($0, 33) !~ /^[A-Z|:_. -]+$/
    entry = trimmed(has_text ? substr($0, 1, 32) : $0)
    help = has_text ? substr($0, 33) : ""
}
END { finish_entry() }
