// Much inlined template code from little source. ENTRY tells copies apart.
#include <algorithm>
#include <map>
#include <regex>
#include <string>
#include <vector>

#ifndef ENTRY
#define ENTRY main
#endif

int ENTRY(int argc, char **argv) {
    std::vector<std::string> words(argv, argv + argc);
    std::sort(words.begin(), words.end(), [](auto &a, auto &b) { return a.size() < b.size(); });
    std::map<std::string, int> matches;
    for (auto &word : words) matches[word] += std::regex_match(word, std::regex(argv[0]));
    return matches.size() > 100;
}
