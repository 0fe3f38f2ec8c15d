package applier

import (
	"strings"
	"testing"
)

func TestWhatRunsOnce(t *testing.T) {
	for fields, want := range map[string]bool{
		`"apiVersion":"batch/v1","kind":"Job"`:                            true,
		`"apiVersion":"v1","kind":"Pod","spec":{"restartPolicy":"Never"}`: true,
		`"apiVersion":"v1","kind":"Pod"`:                                  false,
		`"apiVersion":"batch/v1","kind":"CronJob"`:                        false,
		`"apiVersion":"batch.example.com/v1","kind":"Job"`:                false,
	} {
		o, err := parse([]byte(`{"metadata":{"name":"a"},` + fields + "}"))
		if err != nil || runsOnce(o) != want {
			t.Errorf("%s should give %t (%v)", fields, want, err)
		}
	}
}

func TestAnnotationKeepsTheRestOfAJob(t *testing.T) {
	const spec = `"spec":{"activeDeadlineSeconds":9007199254740993}`
	for before, after := range map[string]string{"null": `{"k":"v"}`, `{"a":"b"}`: `{"a":"b","k":"v"}`} {
		o, err := withAnnotation(object{text: []byte(`{"kind":"Job","metadata":{"annotations":` + before + "}," + spec + "}")}, "k", "v")
		if err != nil || !strings.Contains(string(o.text), after+"},"+spec) {
			t.Errorf("%s gives %s (%v)", before, o.text, err)
		}
	}
}
