package query_test

import (
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/fake/internal/query"
)

type tag struct{ Key *string }

type message struct {
	Tags      []tag
	Groups    []string
	Resources []string
	Count     *int32
	Weight    float64
	DryRun    *bool
	Since     *time.Time
}

func decode(text string) (*message, error) {
	form, _ := url.ParseQuery(text)
	return query.Decode[message](form)
}

func TestDecode(t *testing.T) {
	got, err := decode("Action=A&Tag.2.Key=b&Tags.member.1.Key=a&SecurityGroupId.1=g&ResourceId=&Count=3&Weight=0.5&DryRun=true&Since=2000-01-01T00:00:00Z")
	require.NoError(t, err)
	assert.Equal(t, &message{
		Tags: []tag{{new("a")}, {new("b")}}, Groups: []string{"g"}, Count: new(int32(3)), Weight: 0.5, DryRun: new(true),
		Since: new(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)),
	}, got)

	for _, unknown := range []string{"Colour=red", "Tag.0.Key=a", "Tag.999999999.Key=a", "Tag.1=a", "Count.1=1", "Since.wall=1"} {
		_, err = decode(unknown)
		require.ErrorIs(t, err, query.ErrUnknownParameter, unknown)
	}
	_, err = decode("Count=99999999999")
	require.ErrorContains(t, err, "parameter Count")
}

func TestEncode(t *testing.T) {
	reply := &message{Tags: []tag{{new("<&>")}}, Count: new(int32(0)), Since: new(time.Unix(0, 0))}
	assert.Contains(t, string(query.EncodeEC2("Act", reply)),
		"<tagSet><item><key>&lt;&amp;&gt;</key></item></tagSet><count>0</count><since>1970-01-01T00:00:00.000Z</since></ActResponse>")
	assert.Contains(t, string(query.EncodeIAM("Act", reply)), "<ActResult><Tags><member><Key>"+query.Escape("<&>")+"</Key></member></Tags>")
}

func FuzzDecode(f *testing.F) {
	f.Add("Tag.1.Key=a&Count=3&Since=x")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := decode(text)
		assert.Equal(t, err != nil, got == nil)
	})
}
