package cli

import (
	"encoding/csv"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"
)

// auditLog returns the log of a gateway that made one grant with a reason.
func auditLog(reason string, stops bool) string {
	quoted, _ := json.Marshal(reason)
	lines := []string{
		`"event":"start"`, `"event":"baseline-begin","at":"2027-01-15T10:00:00Z"`, `"event":"baseline-end","at":"2027-01-15T10:00:00Z"`,
		`"event":"change","at":"2027-01-15T10:00:00Z","author":"eve","reason":` + string(quoted) +
			`,"gained":[{"kind":"grant","user":"ann","action":"dial","target":"db:1"}]`,
	}
	if stops {
		lines = append(lines, `"event":"stop"`)
	}
	var log strings.Builder
	for i, line := range lines {
		log.WriteString(`{"time":"2027-01-15T10:00:00Z",` + line + `,"replica":"a","instance":"i","seq":` + strconv.Itoa(i+1) + "}\n")
	}
	return log.String()
}

func runAudit(t *testing.T, o Audit, log string) string {
	t.Helper()
	s := newSite(t, "east")
	succeed(t, o.Run(t.Context(), s.console(log), nil))
	return s.out.String()
}

func TestACellStaysTextInASpreadsheet(t *testing.T) {
	for reason, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "  =1": "'  =1", "\t=1": `\t=1`, "\r=1": `\r=1`, "＝1": "'＝1",
		"a;=1": "a;'=1", `a;"=1`: `a;'"=1`, "a\n=1": `a\n=1`, "0012": "'0012", "12e3": "'12e3", `a, "b"`: `a, "b"`,
	} {
		rows, err := csv.NewReader(strings.NewReader(runAudit(t, Audit{Changes: true, Output: "csv"}, auditLog(reason, true)))).ReadAll()
		succeed(t, err)
		if got := rows[1][len(rows[1])-3]; len(rows) != 2 || got != want {
			t.Errorf("%q gives %q in %d rows, want %q", reason, got, len(rows), want)
		}
	}
}

func TestAReasonCannotControlATerminal(t *testing.T) {
	const reason = "\x1b[2J\u009b\u202e\x7f\U000e0001"
	for _, output := range []Format{"", "csv", "json"} {
		printed := runAudit(t, Audit{Changes: true, Output: output}, auditLog(reason, true))
		if strings.ContainsAny(printed, "\x1b\u009b\u202e\x7f\U000e0001") || !strings.Contains(printed, "[2J") {
			t.Errorf("%q prints %q", output, printed)
		}
		var answer struct{ Rows []struct{ Reason string } }
		if output == "json" && (json.Unmarshal([]byte(printed), &answer) != nil || answer.Rows[0].Reason != reason) {
			t.Errorf("the JSON does not hold the reason: %s", printed)
		}
	}
}

func TestNobodyIsTrueOrQualifiedInEachFormat(t *testing.T) {
	end := time.Date(2027, 1, 15, 10, 0, 0, 0, time.UTC)
	for output, want := range map[Format]struct{ certain, qualified string }{
		"":     {"Nobody had a stream.", "Not known"},
		"json": {`"complete": true`, `"complete": false`},
		"csv":  {"row,user,", "\ngap,"},
	} {
		certain := runAudit(t, Audit{Output: output}, auditLog("", true))
		qualified := runAudit(t, Audit{Output: output, Until: end.Add(time.Hour)}, auditLog("", false))
		if !strings.Contains(certain, want.certain) || strings.Contains(certain, want.qualified) {
			t.Errorf("%q with no gap:\n%s", output, certain)
		}
		if !strings.Contains(qualified, want.qualified) || !strings.Contains(qualified, "no stop line") || strings.Contains(qualified, "Nobody") {
			t.Errorf("%q with a gap:\n%s", output, qualified)
		}
	}
}
