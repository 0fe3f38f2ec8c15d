// Package fuzzseed makes a fuzz target a seeded property test too, which every test run includes.
package fuzzseed

import (
	"math/rand/v2"
	"slices"
	"testing"
)

const mutantsOfEach = 100

// marks are bytes that mean something to most formats.
const marks = "\x00\xff\n\r\t \"'\\,;:=#-[]{}&*"

// Add gives a target of one []byte the samples, and the same damaged copies of them at each run.
func Add[Sample string | []byte](f *testing.F, samples ...Sample) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, sample := range samples {
		f.Add([]byte(sample))
		for range mutantsOfEach {
			data := slices.Clone([]byte(sample))
			for changes := 1 + random.IntN(3); changes > 0 && len(data) > 0; changes-- {
				data = mutate(data, random)
			}
			f.Add(data)
		}
	}
}

func mutate(data []byte, random *rand.Rand) []byte {
	at := random.IntN(len(data))
	end := min(len(data), at+1+random.IntN(16))
	switch random.IntN(5) {
	case 0:
		data[at] ^= 1 << random.IntN(8)
		return data
	case 1:
		return slices.Insert(data, at, marks[random.IntN(len(marks))])
	case 2:
		return slices.Delete(data, at, end)
	case 3:
		return slices.Insert(data, at, slices.Clone(data[at:end])...)
	}
	return data[:at]
}
