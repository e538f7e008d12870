package compat

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
)

const module = "github.com/postern-dev/postern"

func TestTheExportedGoAPIHolds(t *testing.T) {
	t.Parallel()
	before, after := loadAPI(t, released(t)), loadAPI(t, current(t))
	for _, change := range apidiff.ModuleChanges(before, after).Changes {
		if !change.Compatible && !onlyMovesInternalTypes(change.Message) {
			t.Errorf("incompatible with the release: %s", change.Message)
		}
	}
	assertKept(t, aliasedMembers(before), aliasedMembers(after))
}

// loadAPI reads the compiler's export data of the packages that other modules may import.
func loadAPI(t *testing.T, v version) *apidiff.Module {
	t.Helper()
	listing, err := runIn(v.source, "go", "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	must(t, err)
	var public []string
	for path := range strings.FieldsSeq(listing) {
		if !isInternal(path) && !strings.HasPrefix(path, module+"/test/") {
			public = append(public, path)
		}
	}
	if len(public) == 0 {
		t.Fatalf("the %s module has no public package", v.name)
	}
	gc := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := runIn(v.source, "go", "list", "-export", "-f", "{{.Export}}", path)
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(file))
	})
	api := &apidiff.Module{Path: module}
	for _, path := range public {
		pkg, err := gc.Import(path)
		must(t, err)
		api.Packages = append(api.Packages, pkg)
	}
	return api
}

func isInternal(path string) bool {
	return strings.HasPrefix(path, module+"/") && strings.Contains(path+"/", "/internal/")
}

var (
	typeChange   = regexp.MustCompile(`: changed from (.*) to (.*)$`)
	internalType = regexp.MustCompile(regexp.QuoteMeta(module) + `[\w/]*/internal[\w/]*\.\w+`)
)

// onlyMovesInternalTypes reports whether a change is in nothing but the name or the package of internal types.
// No other module can name those. What it can do with them through an alias is compared by aliasedMembers.
func onlyMovesInternalTypes(message string) bool {
	change := typeChange.FindStringSubmatch(message)
	return change != nil && hideInternalNames(change[1]) == hideInternalNames(change[2])
}

func hideInternalNames(typ string) string { return internalType.ReplaceAllString(typ, "internal") }

// aliasedMembers lists the fields and methods that public aliases expose. apidiff does not look into other packages.
func aliasedMembers(api *apidiff.Module) surface {
	members := surface{}
	for _, pkg := range api.Packages {
		for _, name := range pkg.Scope().Names() {
			if typeName, ok := pkg.Scope().Lookup(name).(*types.TypeName); ok && typeName.Exported() && typeName.IsAlias() {
				members.addMembers(pkg.Name()+"."+name, typeName.Type(), map[types.Type]bool{})
			}
		}
	}
	return members
}

// addMembers describes a type by its structure if it is internal, and by its name if it is not.
func (s surface) addMembers(path string, typ types.Type, enclosing map[types.Type]bool) {
	typ = types.Unalias(typ)
	if container, ok := typ.(interface{ Elem() types.Type }); ok {
		s.add("%s is a %T", path, typ)
		s.addMembers(path+"[]", container.Elem(), enclosing)
		return
	}
	if !internalType.MatchString(typ.String()) {
		s.add("%s is a %s", path, typ)
		return
	}
	if enclosing[typ] { // a recursive type
		return
	}
	enclosing[typ] = true
	defer delete(enclosing, typ)

	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		if method.Obj().Exported() {
			s.add("%s.%s is a %s", path, method.Obj().Name(), withoutParameterNames(method.Type().(*types.Signature)))
		}
	}
	structure, ok := typ.Underlying().(*types.Struct)
	if !ok {
		s.add("%s is based on %s", path, hideInternalNames(typ.Underlying().String()))
		return
	}
	for field := range structure.Fields() {
		if field.Exported() {
			s.addMembers(path+"."+field.Name(), field.Type(), enclosing)
		}
		if field.Embedded() {
			s.addMembers(path, field.Type(), enclosing)
		}
	}
}

func withoutParameterNames(signature *types.Signature) string {
	list := func(tuple *types.Tuple) string {
		var names []string
		for variable := range tuple.Variables() {
			names = append(names, hideInternalNames(variable.Type().String()))
		}
		return "(" + strings.Join(names, ", ") + ")"
	}
	return "func" + list(signature.Params()) + " " + list(signature.Results())
}
