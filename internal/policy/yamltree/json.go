package yamltree

import (
	"encoding/json"
	"regexp"
	"strconv"
)

// foreignToYAML matches surrogates, other escapes (so that \\ is skipped as a whole), and the characters that may appear
// unescaped in JSON but not in YAML.
var foreignToYAML = regexp.MustCompile(`(?:\\u[dD][89a-fA-F][[:xdigit:]]{2})+|\\.|[\x{7f}-\x{9f}\x{2028}\x{2029}\x{fffe}\x{ffff}]`)

// RespellJSON rewrites the parts of JSON strings that the YAML library would refuse or change. Text that is not JSON is returned
// unchanged.
func RespellJSON(text string) string {
	if !json.Valid([]byte(text)) {
		return text
	}
	return foreignToYAML.ReplaceAllStringFunc(text, func(spelling string) string {
		var meant string
		if json.Unmarshal([]byte(`"`+spelling+`"`), &meant) != nil {
			return spelling // the start of an ordinary \uXXXX
		}
		quoted := strconv.QuoteToASCII(meant)
		return quoted[1 : len(quoted)-1]
	})
}
