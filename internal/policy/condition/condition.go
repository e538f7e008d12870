package condition

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/interpreter"
)

// costLimit is in steps: about one for each operation, and for each item that it reads.
const costLimit = 20_000

// A Condition is a compiled when. It is safe for use from any goroutine.
type Condition struct {
	Text  string
	Facts []string // that it names, sorted

	// ReadsClock means that its answer may change at any second.
	ReadsClock bool

	program   cel.Program
	variables variableSet // that it reads
	answers   answers
}

var conditionEnv = sync.OnceValues(func() (*cel.Env, error) {
	return newEnv(
		cel.Variable("user", cel.StringType), cel.Variable("groups", cel.ListType(cel.StringType)),
		cel.Variable("key.fingerprint", cel.StringType), cel.Variable("source.ip", cel.StringType),
		cel.Variable("target.host", cel.StringType), cel.Variable("target.port", cel.IntType),
		cel.Variable("target.service", cel.StringType), cel.Variable("target.namespace", cel.StringType),
		cel.Variable("action", cel.StringType), cel.Variable("now", cel.TimestampType),
		cel.Variable("facts", cel.MapType(cel.StringType, cel.DynType)))
})

// compiled saves time and memory when many entries have the same condition.
var compiled = struct {
	sync.Mutex
	byText map[string]*Condition
}{byText: map[string]*Condition{}}

// Compile checks that text is a condition.
func Compile(text string) (*Condition, error) {
	const maxCached = 1024
	compiled.Lock()
	c := compiled.byText[text]
	compiled.Unlock()
	if c != nil {
		return c, nil
	}
	c, err := compile(text)
	if err != nil {
		return nil, err
	}
	compiled.Lock()
	defer compiled.Unlock()
	if len(compiled.byText) == maxCached {
		clear(compiled.byText)
	}
	compiled.byText[text] = c
	return c, nil
}

func compile(text string) (*Condition, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("is empty (write a condition, or remove it)")
	}
	env, err := conditionEnv()
	if err != nil {
		return nil, err
	}
	checked, err := check(env, text)
	if err != nil {
		return nil, err
	}
	// The type of a fact is known only at evaluation.
	if result := checked.OutputType(); !result.IsExactType(cel.BoolType) && !result.IsExactType(cel.DynType) {
		return nil, errorAt(1, 0, "the condition gives %s, not true or false", result)
	}
	c := &Condition{Text: text}
	if err := c.inspect(checked.NativeRep()); err != nil {
		return nil, err
	}
	c.program, err = planner{env: env, checked: checked, limit: costLimit, strict: true}.program()
	return c, err
}

// inspect finds what the condition depends on.
func (c *Condition) inspect(checked *ast.AST) error {
	for _, e := range ast.MatchDescendants(ast.NavigateAST(checked), ast.KindMatcher(ast.IdentKind)) {
		// A leading dot names the global variable, even if a loop variable has the same name.
		variable := strings.TrimPrefix(e.AsIdent(), ".")
		c.variables |= variablesByName[variable]
		switch variable {
		case "now":
			c.ReadsClock = true
		case "facts":
			name := factNamed(e)
			if at := checked.SourceInfo().GetStartLocation(e.ID()); name == "" {
				return errorAt(at.Line(), at.Column(), "a fact must be named in full, as in facts.oncall")
			}
			c.Facts = append(c.Facts, name)
		}
	}
	slices.Sort(c.Facts)
	c.Facts = slices.Compact(c.Facts)
	return nil
}

func factNamed(facts ast.NavigableExpr) string {
	switch parent, ok := facts.Parent(); {
	case !ok:
	case parent.Kind() == ast.SelectKind:
		return parent.AsSelect().FieldName()
	case parent.Kind() == ast.CallKind && parent.AsCall().FunctionName() == operators.Index:
		return stringLiteral(parent.AsCall().Args()[1])
	}
	return ""
}

func stringLiteral(e ast.Expr) string {
	text, _ := e.AsLiteral().(types.String)
	return string(text)
}

// Input is what a condition can see.
type Input struct {
	User        string
	Groups      []string
	Fingerprint string
	Source      netip.Addr // if not known, a condition that needs it fails
	Host        string
	Port        uint16
	Service     string // empty, like Namespace, if the target is no Service
	Namespace   string
	Action      string
	Now         time.Time
	Facts       *Facts
}

// The ways in which a condition fails to hold, beyond CEL's own errors.
var (
	ErrFalse    = errors.New("is false")
	ErrNoSource = errors.New("needs the client's address, which is not known")

	errTooCostly = fmt.Errorf("is too costly: it takes more than %d steps", costLimit)
)

// Holds returns when its facts go stale (zero for never), or why the condition does not hold.
func (c *Condition) Holds(in Input) (again time.Time, err error) {
	// The condition is not evaluated without its facts, because a negation must not turn their absence into access.
	for _, name := range c.Facts {
		until, err := in.Facts.freshUntil(name, in.Now)
		if err != nil {
			return again, err
		}
		if again.IsZero() || until.Before(again) {
			again = until
		}
	}
	return again, c.answers.get(in.question(c.variables), func() error { return c.evaluate(in) })
}

func (c *Condition) evaluate(in Input) error {
	result, _, err := c.program.Eval((*activation)(&in))
	switch cancelled, _ := errors.AsType[interpreter.EvalCancelledError](err); {
	case err == nil && result == types.True:
		return nil
	case err == nil && result == types.False:
		return ErrFalse
	case err == nil:
		return fmt.Errorf("gives %s, not true or false", result.Type().TypeName())
	case cancelled.Cause == interpreter.CostLimitExceeded:
		return errTooCostly
	case errors.Is(err, ErrNoSource):
		return ErrNoSource
	case strings.HasPrefix(err.Error(), "no such overload"):
		return fmt.Errorf("fails, as a value has the wrong type: %.200s", err.Error())
	}
	return fmt.Errorf("fails: %.200s", err.Error())
}

// An activation makes only the values that a condition asks for.
type activation Input

func (a *activation) Parent() interpreter.Activation { return nil }

func (a *activation) ResolveName(name string) (any, bool) {
	switch name {
	case "user":
		return types.String(a.User), true
	case "groups":
		return types.NewStringList(types.DefaultTypeAdapter, a.Groups), true
	case "key.fingerprint":
		return types.String(a.Fingerprint), true
	case "source.ip":
		if !a.Source.IsValid() {
			return types.WrapErr(ErrNoSource), true
		}
		return types.String(a.Source.String()), true
	case "target.host":
		return types.String(a.Host), true
	case "target.port":
		return types.Int(a.Port), true
	case "target.service":
		return types.String(a.Service), true
	case "target.namespace":
		return types.String(a.Namespace), true
	case "action":
		return types.String(a.Action), true
	case "now":
		return types.Timestamp{Time: a.Now.UTC()}, true
	case "facts":
		return a.Facts.values, true
	}
	return nil, false
}
