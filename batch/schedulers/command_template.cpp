// Any other scheduler, through the template of --submit-command. This is the only command that a shell runs.
#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "batch/scheduler.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

class CommandTemplate : public Scheduler {
public:
    explicit CommandTemplate(std::string text) : text_(std::move(text)) {}

    [[nodiscard]] std::string_view name() const override { return ""; }

    [[nodiscard]] OptionsRead read_options(const JobRequest& request, const Environment& /*submitter*/) const override {
        if (!request.options.empty() && !has("options")) {
            throw std::invalid_argument("-o needs a place in --submit-command: write {options} there");
        }
        OptionsRead read;
        const auto values = placeholders(request);
        for (auto at = text_.find('{'); at != std::string::npos; at = text_.find('{', at + 1)) {
            // The shell's ${word} is not meant, nor a word in quotes, which is for a program such as awk.
            const auto word = key_at(at);
            if (!word.empty() && !values.contains(word) && (at == 0 || !contains("{'\"", text_.substr(at - 1, 1)))) {
                read.warnings.push_back("{" + word +
                                        "} stays as it is; the placeholders are {script}, {index}, {jobs}, "
                                        "{ranks}, {cpus}, {name} and {options}");
            }
        }
        return read;
    }

    [[nodiscard]] bool can_ask_for_whole_hosts() const override { return false; }

    [[nodiscard]] ScriptDelivery script_delivery() const override {
        return has("script") ? ScriptDelivery::shared_file : ScriptDelivery::on_stdin;
    }

    /// One for each job, unless the template makes the array itself.
    [[nodiscard]] std::vector<Command> submit_commands(const JobRequest& request) const override {
        auto values = placeholders(request);
        std::vector<Command> commands;
        for (std::uint32_t index = 1; index <= (has("jobs") && !has("index") ? 1 : request.jobs); ++index) {
            values["index"] = {std::to_string(request.offset + index)};
            // The template may well call sbatch, whose variables would otherwise size the array or await its end.
            commands.push_back(
                {{"/bin/sh", "-c", std::string(trim(filled_in(values)))}, {"SBATCH_ARRAY_INX", "SBATCH_WAIT"}});
        }
        return commands;
    }

private:
    using Values = std::map<std::string, Words>;

    [[nodiscard]] static Values placeholders(const JobRequest& request) {
        return {{"script", {request.script_file}},
                {"index", {}},
                {"jobs", {std::to_string(request.jobs)}},
                {"ranks", {std::to_string(request.ranks)}},
                {"cpus", {std::to_string(request.cpus())}},
                {"name", {request.name}},
                {"options", request.options}};
    }

    /// The KEY of a {KEY} that begins at `at`. Empty if there is none, or if it is the shell's ${KEY}.
    [[nodiscard]] std::string key_at(std::size_t at) const {
        if (text_[at] != '{' || (at > 0 && text_[at - 1] == '$')) {
            return "";
        }
        const auto end = text_.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_", at + 1);
        return end != std::string::npos && text_[end] == '}' ? text_.substr(at + 1, end - at - 1) : "";
    }

    /// Replaces each {KEY} by its words, quoted. Other braces stay.
    [[nodiscard]] std::string filled_in(const Values& values) const {
        std::string filled;
        for (std::size_t at = 0; at < text_.size(); ++at) {
            if (const auto value = values.find(key_at(at)); value == values.end()) {
                filled += text_[at];
            } else {
                filled += shell_words(value->second);
                at += value->first.size() + 1;
            }
        }
        return filled;
    }

    [[nodiscard]] bool has(const std::string& key) const { return filled_in({{key, {}}}) != text_; }

    std::string text_;
};

} // namespace

std::unique_ptr<Scheduler> scheduler_from_template(std::string command) {
    return std::make_unique<CommandTemplate>(std::move(command));
}

} // namespace rdv::batch
