package yamltree

import (
	"encoding/json"
	"regexp"
	"strconv"
)

// foreignToYAML matches surrogates, other escapes (so that \\ is stepped over), and the
// characters that JSON may hold bare and YAML may not.
var foreignToYAML = regexp.MustCompile(`(?:\\u[dD][89a-fA-F][[:xdigit:]]{2})+|\\.|[\x{7f}-\x{9f}\x{2028}\x{2029}\x{fffe}\x{ffff}]`)

// RespellJSON rewrites what is valid in JSON's strings, but which the YAML library refuses
// or changes. Any other text is returned as it is.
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
