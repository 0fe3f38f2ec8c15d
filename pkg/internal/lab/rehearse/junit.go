package rehearse

import "encoding/xml"

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Time     float64     `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Time    float64    `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out,omitempty"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
}

// JUnit returns the results as CI systems read them.
func JUnit(results []Result) ([]byte, error) {
	suite := junitSuite{Name: "imgbuild lab rehearse", Tests: len(results)}
	for _, result := range results {
		one := junitCase{Name: result.Scenario, Class: "rehearse", Time: result.Seconds, Output: result.Console}
		switch result.Outcome {
		case Fail:
			one.Failure, suite.Failures = &junitNote{result.Reason}, suite.Failures+1
		case Skip:
			one.Skipped, suite.Skipped = &junitNote{result.Reason}, suite.Skipped+1
		}
		suite.Cases, suite.Time = append(suite.Cases, one), suite.Time+result.Seconds
	}
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name `xml:"testsuites"`
		Suite   junitSuite
	}{Suite: suite}, "", "  ")
	return []byte(xml.Header + string(text) + "\n"), err
}
