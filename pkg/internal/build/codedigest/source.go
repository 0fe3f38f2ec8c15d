package codedigest

import (
	_ "embed"
	"fmt"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

// source is a parsed package.
type source struct {
	files fs.FS
	// declarations are by name. A type has its methods too, and a variable each init function that uses it.
	declarations map[string][]declaration
}

type declaration struct {
	node ast.Node
	file *ast.File
	code []byte
	// embeds are the patterns of a variable's go:embed lines.
	embeds []string
}

func parse(files fs.FS) (*source, error) {
	names, err := fs.Glob(files, "*.go")
	if err != nil {
		return nil, err
	}
	s := &source{files: files, declarations: map[string][]declaration{}}
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return nil, err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		s.addFile(file, text)
	}
	for _, initializer := range s.declarations["init"] {
		for _, used := range s.references(initializer, "") {
			if used.pkg == "" && s.isValue(used.name) {
				s.declarations[used.name] = append(s.declarations[used.name], initializer)
			}
		}
	}
	return s, nil
}

func (s *source) isValue(name string) bool {
	return slices.ContainsFunc(s.declarations[name], func(d declaration) bool {
		_, is := d.node.(*ast.ValueSpec)
		return is
	})
}

func (s *source) addFile(file *ast.File, text []byte) {
	add := func(name string, node ast.Node, embeds ...string) {
		code := text[node.Pos()-file.FileStart : node.End()-file.FileStart]
		s.declarations[name] = append(s.declarations[name], declaration{node, file, code, embeds})
	}
	for _, top := range file.Decls {
		switch top := top.(type) {
		case *ast.FuncDecl:
			add(ownerOf(top), top)
		case *ast.GenDecl:
			for _, spec := range top.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					add(spec.Name.Name, spec)
				case *ast.ValueSpec:
					for _, name := range spec.Names {
						add(name.Name, spec, embedPatterns(top.Doc, spec.Doc)...)
						if top.Tok == token.CONST && dependsOnOrder(top) {
							add(name.Name, top)
						}
					}
				}
			}
		}
	}
}

// ownerOf returns the name of a function, or of a method's type.
func ownerOf(function *ast.FuncDecl) string {
	if function.Recv != nil {
		for node := range ast.Preorder(function.Recv.List[0].Type) {
			if name, ok := node.(*ast.Ident); ok {
				return name.Name
			}
		}
	}
	return function.Name.Name
}

// dependsOnOrder holds for a group in which a constant takes its value from its place.
func dependsOnOrder(constants *ast.GenDecl) bool {
	for node := range ast.Preorder(constants) {
		if name, ok := node.(*ast.Ident); ok && name.Name == "iota" {
			return true
		}
		if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Values) == 0 {
			return true
		}
	}
	return false
}

func embedPatterns(groups ...*ast.CommentGroup) (patterns []string) {
	for _, group := range groups {
		if group == nil {
			continue
		}
		for _, comment := range group.List {
			if line, ok := strings.CutPrefix(comment.Text, "//go:embed "); ok {
				patterns = append(patterns, strings.Fields(line)...)
			}
		}
	}
	return patterns
}

// text returns a declaration's tokens, and the files that it embeds.
func (s *source) text(d declaration) (string, error) {
	var text strings.Builder
	var tokens scanner.Scanner
	tokens.Init(token.NewFileSet().AddFile("", -1, len(d.code)), d.code, nil, 0)
	for _, kind, literal := tokens.Scan(); kind != token.EOF; _, kind, literal = tokens.Scan() {
		text.WriteString(kind.String() + " " + literal + "\n")
	}
	for _, pattern := range d.embeds {
		matches, _ := fs.Glob(s.files, pattern) // The compiler has accepted the pattern.
		if len(matches) == 0 {
			return "", problem.Errorf("a cached stage uses %s", pattern).WithRemedy("embed that in the files that recipe.Read gets")
		}
		for _, match := range matches {
			err := fs.WalkDir(s.files, match, func(name string, entry fs.DirEntry, err error) error {
				if err != nil || entry.IsDir() {
					return err
				}
				data, err := fs.ReadFile(s.files, name)
				fmt.Fprintf(&text, "%s %d\n%s", name, len(data), data)
				return err
			})
			if err != nil {
				return "", err
			}
		}
	}
	return text.String(), nil
}

// references returns what a declaration of the package self uses. It does not know types, so it may
// take a field's name in a literal for a variable. That covers too much, and never too little.
func (s *source) references(d declaration, self string) (used []symbol) {
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			ast.Inspect(node.Type, visit)
			ast.Inspect(node.Body, visit)
			return false
		case *ast.Field:
			ast.Inspect(node.Type, visit)
			return false
		case *ast.KeyValueExpr:
			// A key that is a plain name is a field, unless a constant or a variable has that name.
			if key, ok := node.Key.(*ast.Ident); ok && !s.isValue(key.Name) {
				ast.Inspect(node.Value, visit)
				return false
			}
		case *ast.SelectorExpr:
			if left, ok := node.X.(*ast.Ident); ok && !d.isLocal(left) && d.importPath(left.Name) != "" {
				used = append(used, symbol{d.importPath(left.Name), node.Sel.Name})
			} else {
				ast.Inspect(node.X, visit)
			}
			return false
		case *ast.Ident:
			if node.Name != "_" && len(s.declarations[node.Name]) > 0 && !d.isLocal(node) {
				used = append(used, symbol{self, node.Name})
			}
		}
		return true
	}
	ast.Inspect(d.node, visit)
	return used
}

// isLocal holds for a name that a function declares for itself.
func (d declaration) isLocal(name *ast.Ident) bool {
	return name.Obj != nil && name.Obj != d.file.Scope.Lookup(name.Name) // go/types would need every import.
}

var majorVersion = regexp.MustCompile(`[./]v\d+$`)

// importPath returns "" if the declaration's file imports nothing by that name.
func (d declaration) importPath(name string) string {
	for _, imported := range d.file.Imports {
		importPath := strings.Trim(imported.Path.Value, `"`)
		own := path.Base(majorVersion.ReplaceAllString(importPath, ""))
		if imported.Name != nil {
			own = imported.Name.Name
		}
		if own == name {
			return importPath
		}
	}
	return ""
}
