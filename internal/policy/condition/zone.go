package condition

import (
	"fmt"
	"regexp"
	"sync"
	"time"
	_ "time/tzdata" // the image has no zone files

	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
)

var zonedFunctions = []string{
	"getFullYear", "getMonth", "getDayOfYear", "getDayOfMonth", "getDate", "getDayOfWeek",
	"getHours", "getMinutes", "getSeconds", "getMilliseconds",
}

// zones caches each *time.Location by name. CEL itself would read the zone's file at every call.
var zones sync.Map

// zoneName accepts only one spelling of each zone, which limits the size of the cache.
var zoneName = regexp.MustCompile(`^[A-Z][\w+-]*(/[\w+-]+)*$`)

func loadZone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	var zone *time.Location
	if offset, err := time.Parse("-07:00", name); err == nil {
		_, seconds := offset.Zone()
		zone = time.FixedZone(name, seconds)
	} else if name != "Local" && zoneName.MatchString(name) { // replicas must agree
		zone, _ = time.LoadLocation(name)
	}
	if zone == nil {
		return nil, fmt.Errorf("%.60q is not a time zone such as Europe/Berlin or +01:00", name)
	}
	zones.Store(name, zone)
	return zone, nil
}

// inZone turns a function of a UTC time into a function of a time and a zone.
func inZone(inUTC functions.FunctionOp) functions.FunctionOp {
	return func(args ...ref.Val) ref.Val {
		at, ok := args[0].(types.Timestamp)
		if !ok {
			return types.NoSuchOverloadErr()
		}
		zone, err := loadZone(textOf(args[1]))
		if err != nil {
			// Errors are not cached, so this cancels the evaluation. A loop would otherwise repeat the file search.
			panic(interpreter.EvalCancelledError{Cause: interpreter.ContextCancelled, Message: err.Error()})
		}
		_, offset := at.In(zone).Zone()
		return inUTC(types.Timestamp{Time: at.Time.Add(time.Duration(offset) * time.Second).UTC()})
	}
}
