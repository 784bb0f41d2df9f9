#include "base/base.h"

#include <ctype.h>
#include <string.h>

uint32_t take_character(const char **at)
{
    uint32_t character = (unsigned char)*(*at)++;
    if (character >= 0xc0)
        for (int more = 0; more < 3 && (**at & 0xc0) == 0x80; more++)
            character = character << 8 | (unsigned char)*(*at)++;
    return character;
}

/* What Unicode's NFD splits off a precomposed letter. */
static bool is_combining(uint32_t character)
{
    return (character >= 0xcc80 && character <= 0xcdaf) ||     /* U+0300 to U+036F: accents */
           (character >= 0xd993 && character <= 0xd995) ||     /* U+0653 to U+0655: hamza */
           (character >= 0xe185a0 && character <= 0xe187bf) || /* U+1160 to U+11FF: Hangul jamo */
           character == 0xe38299 || character == 0xe3829a;     /* U+3099, U+309A: kana voicing */
}

unsigned take_combining_marks(const char **at)
{
    unsigned count = 0;
    for (const char *next = *at; *next && is_combining(take_character(&next)); count++)
        *at = next;
    return count;
}

/* For U+00C0 to U+017F, where most accents in use are. */
static bool is_latin_composition(uint32_t composed, uint32_t base, const char *mark)
{
    static const struct {
        const char *mark, *pairs;
    } accents[] = {
        {"\u0300", "AÀEÈIÌOÒUÙaàeèiìoòuù"},
        {"\u0301", "AÁEÉIÍOÓUÚYÝaáeéiíoóuúyýCĆcćLĹlĺNŃnńRŔrŕSŚsśZŹzź"},
        {"\u0302", "AÂEÊIÎOÔUÛaâeêiîoôuûCĈcĉGĜgĝHĤhĥJĴjĵSŜsŝWŴwŵYŶyŷ"},
        {"\u0303", "AÃNÑOÕaãnñoõIĨiĩUŨuũ"},
        {"\u0304", "AĀaāEĒeēIĪiīOŌoōUŪuū"},
        {"\u0306", "AĂaăEĔeĕGĞgğIĬiĭOŎoŏUŬuŭ"},
        {"\u0307", "CĊcċEĖeėGĠgġIİZŻzż"},
        {"\u0308", "AÄEËIÏOÖUÜaäeëiïoöuüyÿYŸ"},
        {"\u030a", "AÅaåUŮuů"},
        {"\u030b", "OŐoőUŰuű"},
        {"\u030c", "CČcčDĎdďEĚeěLĽlľNŇnňRŘrřSŠsšTŤtťZŽzž"},
        {"\u0327", "CÇcçGĢgģKĶkķLĻlļNŅnņRŖrŗSŞsşTŢtţ"},
        {"\u0328", "AĄaąEĘeęIĮiįUŲuų"},
    };
    const char pair[] = {(char)base, (char)(composed >> 8), (char)composed, '\0'};
    for (size_t i = 0; base < 0x80 && i < COUNT_OF(accents); i++)
        if (starts_with(mark, accents[i].mark))
            return strstr(accents[i].pairs, pair) != NULL;
    return false;
}

bool may_compose_to(uint32_t composed, uint32_t base, const char *marks)
{
    static const struct {
        uint32_t first_base, last_base, first_composed, last_composed;
    } scripts[] = {
        {0x41, 0xc6b0, 0xc6a0, 0xc8b3},           /* Latin */
        {0x41, 0xc6b0, 0xe1b880, 0xe1bbb9},       /* Vietnamese and more Latin */
        {0xce91, 0xcf89, 0xce86, 0xcf8e},         /* Greek */
        {0xce91, 0xcf89, 0xe1bc80, 0xe1bfbc},     /* polytonic Greek */
        {0xd086, 0xd196, 0xd080, 0xd3b9},         /* Cyrillic */
        {0xd8a7, 0xd98a, 0xd8a2, 0xd8a6},         /* Arabic */
        {0xe18480, 0xe18492, 0xeab080, 0xed9ea3}, /* Hangul */
        {0xe38186, 0xe383bd, 0xe3818c, 0xe383be}, /* kana */
    };
    if (composed >= 0xc380 && composed <= 0xc5bf)
        return is_latin_composition(composed, base, marks);
    for (size_t i = 0; composed != base && i < COUNT_OF(scripts); i++)
        if (base >= scripts[i].first_base && base <= scripts[i].last_base &&
            composed >= scripts[i].first_composed && composed <= scripts[i].last_composed)
            return true;
    return false;
}

static uint32_t other_code_point(uint32_t code)
{
    /* Runs of capitals, and how far on the small letters are. At a distance of 1 they alternate. */
    static const struct {
        uint16_t first, last, distance;
    } capitals[] = {
        {0xc0, 0xd6, 32},   {0xd8, 0xde, 32},   {0x100, 0x12e, 1},  {0x139, 0x147, 1},
        {0x14a, 0x176, 1},  {0x179, 0x17d, 1},  {0x391, 0x3a1, 32}, {0x3a3, 0x3ab, 32},
        {0x400, 0x40f, 80}, {0x410, 0x42f, 32},
    };
    for (size_t i = 0; i < COUNT_OF(capitals); i++) {
        uint32_t first = capitals[i].first, distance = capitals[i].distance;
        if (code < first || code > capitals[i].last + distance)
            continue;
        if (distance == 1)
            return first + ((code - first) ^ 1);
        if (code <= capitals[i].last)
            return code + distance;
        if (code >= first + distance)
            return code - distance;
    }
    return code;
}

uint32_t other_case(uint32_t character)
{
    if (character < 0x80)
        return (character | 0x20) - 'a' < 26 ? character ^ 0x20 : character;
    if (character < 0xc280 || character > 0xdfbf) /* Every letter in the table has two bytes. */
        return character;
    uint32_t code = other_code_point((character >> 8 & 0x1f) << 6 | (character & 0x3f));
    return 0xc080 | (code >> 6) << 8 | (code & 0x3f);
}

bool is_ascii(const char *text)
{
    while (*text && !(*text & 0x80))
        text++;
    return !*text;
}

bool has_ascii_letter(const char *text)
{
    while (*text && !isalpha((unsigned char)*text))
        text++;
    return *text != '\0';
}

bool equals_ignoring_case(const char *left, const char *right)
{
    while (*left && *right) {
        uint32_t one = take_character(&left);
        uint32_t other = take_character(&right);
        if (one != other && other_case(one) != other)
            return false;
    }
    return !*left && !*right;
}

bool change_one_case(char *name)
{
    uint32_t limit = has_ascii_letter(name) ? 0x80 : UINT32_MAX;
    for (const char *next = name; *next;) {
        char *at = name + (next - name);
        uint32_t character = take_character(&next);
        uint32_t other = other_case(character);
        if (other == character || character >= limit)
            continue;
        if (other > 0xff)
            *at++ = (char)(other >> 8);
        *at = (char)other;
        return true;
    }
    return false;
}
