# Turns the records of read_help.awk into one command's entries in the tables of completion.bash. Variable: command.
BEGIN { FS = "\t" }
$1 == "command" || $1 == "option" {
    gsub(/,/, " ", $2)
    words = words " " $2
}
$1 == "option" && $3 ~ /^(FILE|PATH|URI)$/ { with_path = with_path " " $2 }
$1 == "option" && $3 != "" { with_value = with_value " " $2 }
END {
    printf "_rdv_words['%s']='%s'\n", command, words
    printf "_rdv_with_value['%s']='%s'\n", command, with_value
    printf "_rdv_with_path['%s']='%s'\n", command, with_path
}
