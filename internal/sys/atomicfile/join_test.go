package atomicfile

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// commits matches the functions that make a result take effect.
var commits = regexp.MustCompile(`^atomicfile\.Write$|(^|\.)(Commit|Rename|[sS]ave\w*)$`)

// Go evaluates all arguments of errors.Join and cmp.Or, also those after one that has failed.
// A commit that is meant to run in any case gets a line of its own, with a comment that says why.
func TestNoCommitRunsAfterAFailedStep(t *testing.T) {
	top := "."
	for range 10 {
		if _, err := os.Stat(filepath.Join(top, "go.mod")); err != nil {
			top = filepath.Join(top, "..")
		}
	}
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != top && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		positions := token.NewFileSet()
		file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, call := range unconditionalCommits(file) {
			t.Errorf("%s: %s runs even if an earlier argument has failed", positions.Position(call.Pos()), types.ExprString(call.Fun))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func unconditionalCommits(file *ast.File) (found []*ast.CallExpr) {
	for node := range ast.Preorder(file) {
		join, ok := node.(*ast.CallExpr)
		if !ok || len(join.Args) < 2 {
			continue
		}
		if name := types.ExprString(join.Fun); name != "errors.Join" && name != "cmp.Or" {
			continue
		}
		for _, argument := range join.Args[1:] {
			if call, ok := argument.(*ast.CallExpr); ok && commits.MatchString(types.ExprString(call.Fun)) {
				found = append(found, call)
			}
		}
	}
	return found
}
