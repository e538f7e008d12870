package history

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/audit/logfile"
	"github.com/postern-dev/postern/internal/sessions"
)

// decode has the result of json.Unmarshal, which it calls for all but the usual lines of sessions.
func decode(object []byte, line *format.Line) error {
	if logfile.FlatFields(object, func(key, value []byte) bool { return setField(line, key, value) }) {
		return nil
	}
	*line = format.Line{}
	return json.Unmarshal(object, line)
}

// setField returns false for a key that it does not know, and for a value that is not plain.
func setField(line *format.Line, key, value []byte) bool {
	if slices.ContainsFunc(value, func(c byte) bool { return c < ' ' || c > '~' || c == '\\' }) {
		return false
	}
	if text := textField(line, key); text != nil && value[0] == '"' {
		*text = string(value[1 : len(value)-1])
		return true
	}
	if line.Traffic == nil && (string(key) == "bytesSent" || string(key) == "bytesReceived") {
		line.Traffic = &sessions.Traffic{}
	}
	var err error
	switch string(key) {
	case "time":
		err = line.Time.UnmarshalJSON(value)
	case "id":
		line.ID, err = strconv.ParseUint(string(value), 10, 64)
	case "seq":
		line.Seq, err = strconv.ParseUint(string(value), 10, 64)
	case "seconds":
		line.Seconds, err = strconv.ParseFloat(string(value), 64)
	case "bytesSent":
		line.Sent, err = strconv.ParseInt(string(value), 10, 64)
	case "bytesReceived":
		line.Received, err = strconv.ParseInt(string(value), 10, 64)
	default:
		return false
	}
	return err == nil
}

func textField(line *format.Line, key []byte) *string {
	for _, field := range [...]struct {
		key  string
		text *string
	}{
		{"event", &line.Event}, {"user", &line.User}, {"key", &line.Key}, {"source", &line.Source}, {"action", &line.Action},
		{"target", &line.Target}, {"configMap", &line.ConfigMap}, {"service", &line.Service}, {"address", &line.Address},
		{"grant", &line.Grant}, {"grantee", &line.Grantee}, {"replica", &line.Replica}, {"instance", &line.Instance},
		{"reason", &line.Reason}, {"issuer", &line.Issuer}, {"approval", &line.Approval},
		{"ca", &line.CA}, {"certID", &line.CertID}, {"certSerial", &line.CertSerial},
	} {
		if field.key == string(key) {
			return field.text
		}
	}
	return nil
}
