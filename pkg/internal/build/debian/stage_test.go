package debian

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/terminal"
	"imgbuild/pkg/internal/build/codedigest"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/input/field"
)

func TestEveryLastingStageHasAllItsCodeEmbedded(t *testing.T) {
	for _, root := range []any{unpack, fillTools, packagesJob, packagesJob.Work, initramfsJob.Work, selectPackages, lentPackages} {
		if _, err := recipeOf(root); err != nil {
			t.Error(err)
		}
	}
}

// packagesRecipe is that of the packages stage, after edit has seen each file.
func packagesRecipe(t *testing.T, edit func(name, text string) (string, string)) string {
	t.Helper()
	edited := func(member any, files fs.FS) codedigest.Package {
		copied := fstest.MapFS{}
		must(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, err := fs.ReadFile(files, name)
			name, text := edit(name, string(data))
			copied[name] = &fstest.MapFile{Data: []byte(text)}
			return err
		}))
		return codedigest.Package{Member: member, Files: copied}
	}
	code, err := codedigest.Read(edited(unpack, sources), edited(command.Run, command.Source), edited(lock.Read, lock.Source),
		edited(sandbox.Check, sandbox.Source), edited(field.RealPath, field.Source),
		edited(problem.New, problem.Source), edited(terminal.Line, terminal.Source))
	must(t, err)
	digest, err := code.Digest(packagesJob, packagesJob.Work)
	must(t, err)
	return digest
}

func TestPackagesAreInstalledAgainOnlyForTheirOwnCode(t *testing.T) {
	before := packagesRecipe(t, func(name, text string) (string, string) { return name, text })
	for function, want := range map[string]bool{"RealPath": true, "Output": true, "saveTree": true, "composeSystem": false, "runDracut": false} {
		after := packagesRecipe(t, func(name, text string) (string, string) {
			return name, strings.Replace(text, "\nfunc "+function+"(", "\nfunc "+function+"(edited bool, ", 1)
		})
		if (after != before) != want {
			t.Errorf("an edit of %s changes the recipe: %v", function, !want)
		}
	}
	for folder, want := range map[string]bool{"files/bootstrap/": true, "files/system/": false, "files/dracut/": false} {
		after := packagesRecipe(t, func(name, text string) (string, string) {
			if strings.HasPrefix(name, folder) {
				text += "edited"
			}
			return name, text
		})
		if (after != before) != want {
			t.Errorf("an edit in %s changes the recipe: %v", folder, !want)
		}
	}
	renamed := packagesRecipe(t, func(name, text string) (string, string) {
		if !strings.Contains(name, "/") {
			name = "renamed-" + name
		}
		return name, text
	})
	if renamed != before {
		t.Error("the names of Go files change the recipe")
	}
}
