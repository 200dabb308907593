package surface

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// parseSource gives visit each file under dir that is part of the product, with its package's path.
func parseSource(t *testing.T, dir string, visit func(pkg string, file *ast.File)) {
	t.Helper()
	must(t, filepath.WalkDir(filepath.Join(root, dir), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := entry.Name()
		if entry.IsDir() && path != root && (strings.HasSuffix(name, "test") || strings.HasPrefix(name, ".")) {
			return fs.SkipDir
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			visit(strings.TrimPrefix(filepath.Dir(path), root+"/"), file)
		}
		return err
	}))
}

func TestSDK(t *testing.T) {
	t.Parallel()
	seen := list{}
	parseSource(t, "client", func(pkg string, file *ast.File) {
		if file.Name.Name == "main" || strings.Contains(pkg, "/internal") {
			return
		}
		for _, decl := range file.Decls {
			switch decl := decl.(type) {
			case *ast.FuncDecl:
				addFunc(seen, pkg, decl)
			case *ast.GenDecl:
				addSpecs(seen, pkg, decl)
			}
		}
	})
	seen.check(t, "sdk")
}

func addFunc(seen list, pkg string, f *ast.FuncDecl) {
	name, exported := f.Name.Name, f.Name.IsExported()
	if f.Recv != nil {
		receiver := typeText(f.Recv.List[0].Type)
		name, exported = "("+receiver+") "+name, exported && token.IsExported(strings.TrimPrefix(receiver, "*"))
	}
	seen.addIf(exported, "%s: func %s%s%s", pkg, name, typeParams(f.Type.TypeParams), strings.TrimPrefix(typeText(f.Type), "func"))
}

func addSpecs(seen list, pkg string, decl *ast.GenDecl) {
	var value string // a constant with none repeats the one before
	for i, spec := range decl.Specs {
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			kind := ""
			if spec.Type != nil {
				kind = " " + typeText(spec.Type)
			}
			for j, name := range spec.Names {
				if decl.Tok == token.VAR {
					value = kind
				} else if len(spec.Values) > 0 {
					value = kind + " = " + types.ExprString(spec.Values[j])
				}
				seen.addIf(name.IsExported(), "%s: %s %s%s", pkg, decl.Tok, name, strings.ReplaceAll(value, "iota", strconv.Itoa(i)))
			}
		case *ast.TypeSpec:
			if spec.Name.IsExported() {
				addType(seen, pkg+": type "+spec.Name.Name+typeParams(spec.TypeParams), spec.Type)
			}
		}
	}
}

// addType has a struct's fields a line each, and an interface whole, since another method would break its users.
func addType(seen list, name string, of ast.Expr) {
	structure, ok := of.(*ast.StructType)
	if !ok {
		seen.add("%s %s", name, typeText(of))
		return
	}
	seen.add("%s struct", name)
	for _, field := range structure.Fields.List {
		kind := typeText(field.Type)
		seen.addIf(field.Names == nil && token.IsExported(kind[strings.LastIndexAny(kind, "*.")+1:]), "%s struct, embeds %s", name, kind)
		for _, id := range field.Names {
			seen.addIf(id.IsExported(), "%s struct, %s %s", name, id, kind)
		}
	}
}

func typeParams(params *ast.FieldList) string {
	if params == nil {
		return ""
	}
	var all []string
	for _, param := range params.List {
		for _, name := range param.Names {
			all = append(all, name.Name+" "+typeText(param.Type))
		}
	}
	return "[" + strings.Join(all, ", ") + "]"
}

// typeText leaves out the names of parameters and results, which no caller depends on.
func typeText(of ast.Expr) string {
	for node := range ast.Preorder(of) {
		if f, ok := node.(*ast.FuncType); ok {
			f.Params, f.Results = unnamed(f.Params), unnamed(f.Results)
		}
	}
	return types.ExprString(of)
}

func unnamed(fields *ast.FieldList) *ast.FieldList {
	bare := new(ast.FieldList)
	if fields != nil {
		for _, field := range fields.List {
			bare.List = append(bare.List, slices.Repeat([]*ast.Field{{Type: field.Type}}, max(1, len(field.Names)))...)
		}
	}
	return bare
}

// Some names show only with a board, a failing disk, a stepped clock or the like. This proves no more
// than that the source still spells them: an event's fields in the call that logs it, a JSON key
// in a tag, and any other name in a string.
func TestNamesThatAreHardToProvoke(t *testing.T) {
	t.Parallel()
	seen, provoked := list{}, pinned(t, "events")
	parseSource(t, ".", func(_ string, file *ast.File) {
		for node := range ast.Preorder(file) {
			var args []ast.Expr
			switch node := node.(type) {
			case *ast.BasicLit:
				seen.imply("string " + literal(node))
				key, _, _ := strings.Cut(reflect.StructTag(literal(node)).Get("json"), ",")
				seen.imply("JSON key " + key)
			case *ast.CallExpr:
				args = node.Args
				if types.ExprString(node.Fun) == "link.NewFault" { // which logs that event with a cause
					args = []ast.Expr{&ast.BasicLit{Kind: token.STRING, Value: `"event"`}, args[1], &ast.BasicLit{Kind: token.STRING, Value: `"cause"`}}
				}
			case *ast.CompositeLit:
				args = node.Elts
			}
			at := slices.IndexFunc(args, func(arg ast.Expr) bool { return literal(arg) == "event" })
			if at < 0 || at+1 == len(args) || literal(args[at+1]) == "" {
				continue
			}
			for i := at; i < len(args); i += 2 {
				kind, field := literal(args[at+1]), literal(args[i])
				isProvoked := slices.ContainsFunc(provoked, func(line string) bool { return strings.HasPrefix(line, kind+": $."+field+" ") })
				seen["event "+kind+": "+field] = field != "" && !isProvoked
			}
		}
	})
	seen.check(t, "source")
}

func literal(of ast.Expr) (text string) {
	if l, ok := of.(*ast.BasicLit); ok && l.Kind == token.STRING {
		text, _ = strconv.Unquote(l.Value)
	}
	return text
}
