package diagnosis

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEachCodeIsInTheManualAndIsCausedByATest(t *testing.T) {
	read := func(paths ...string) (text string) {
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			text += string(data)
		}
		return text
	}
	testFiles, _ := filepath.Glob("../../../ci/baddays/*_test.go")
	manual, tests := read("../../../docs/troubleshooting.md"), read(testFiles...)
	codes := regexp.MustCompile(`(\w+) +Code = "(.*)"`).FindAllStringSubmatch(read("diagnosis.go"), -1)
	if rows := len(regexp.MustCompile("\n\\| `[a-z-]+` \\|").FindAllString(manual, -1)); rows != len(codes) {
		t.Errorf("the manual lists %d codes, and there are %d", rows, len(codes))
	}
	for _, code := range codes {
		if !strings.Contains(manual, "\n| `"+code[2]+"` |") || !regexp.MustCompile(`diagnosis\.`+code[1]+`\b`).MatchString(tests) {
			t.Errorf("%s lacks its row or its test", code[2])
		}
	}
}
